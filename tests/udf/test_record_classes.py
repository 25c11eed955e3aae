from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pytest

from tests.ops.function_helpers import emitted_by, mapped, settled
from tests.ops.test_group import grouped
from tests.ops.test_recurse import recursed
from tests.udf.test_building import built

TABLE = pa.table({"k": pa.array([1, 2], pa.int8()), "v": ["a", None]})


@dataclass(slots=True)
class Data:
    k: int
    v: object


class Named(NamedTuple):
    k: int
    v: object


@pytest.mark.parametrize("make", [Data, Named])
class TestAsRecords:
    def test_in_an_input(self, make):
        assert built([make(1, "a"), {"k": 2}]).to_pylist() == TABLE.to_pylist()

    def test_nested(self, make):
        inner = {"k": 2, "v": [{"k": 3, "v": "a"}]}
        assert built([make(1, make(2, [make(3, "a")]))]).to_pylist() == [{"k": 1, "v": inner}]

    def test_returned_or_yielded(self, make):
        assert mapped(lambda x: make(x.k, x.v), TABLE).equals(TABLE)
        assert mapped(lambda x: [make(x.k, x.v)], TABLE).equals(TABLE)
        routed = emitted_by(lambda x: ("b", make(x.k, x.v)), TABLE, outputs=["a", "b"])
        assert settled(routed, 1).equals(TABLE)

    def test_for_a_group_or_a_fold(self, make):
        sizes = grouped(lambda key, batches: make(key, len(next(batches))), TABLE, batch=True)
        assert sizes.to_pydict() == {"k": [1, 2], "v": [1, 1]}
        assert recursed(lambda a, b: make(a.k + b.k, a.v), TABLE).to_pylist() == [
            {"k": 3, "v": "a"}
        ]

    def test_as_a_field_that_is_typed_as_a_struct(self, make):
        schema = {"s": pa.struct(TABLE.schema)}
        result = mapped(lambda x: {"s": make(x.k, x.v)}, TABLE, schema=schema)
        assert result["s"].to_pylist() == TABLE.to_pylist()


def test_a_named_tuple_is_still_a_tuple_where_that_has_a_meaning():
    assert mapped(lambda x: Named(x, None), TABLE).equals(TABLE)
    assert settled(emitted_by(lambda x: Named("a", x), TABLE, outputs=["a"])).equals(TABLE)
    assert built([{"pair": Named(1, 2)}]).to_pylist() == [{"pair": [1, 2]}]
