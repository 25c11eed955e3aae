import dataclasses

from gridbatch.model import codec
from gridbatch.model.values import value


@value
class Point:
    x: int
    tags: tuple[str, ...] = ()


@value
class Size:
    x: int
    tags: tuple[str, ...] = ()


def test_values_compare_hash_and_print_by_class_and_fields():
    assert {Point(1), Point(1, ()), Point(2)} == {Point(2), Point(1)}
    assert Point(1) != Size(1)
    assert repr(dataclasses.replace(Point(1), tags=("a",))) == "Point(x=1, tags=('a',))"
    assert codec.decode(Point, codec.encode(Point(1, ("a",)))) == Point(1, ("a",))
