"""Integers that know which field they were read from, where that is not an int64.

Python shares its small integers, so nothing else tells `x.n` from an `x.n * 2` that is also 0.
Arithmetic on these gives plain integers.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from gridbatch.columns.lookalike import Lookalike

IntegerClasses = Mapping[str, type]
"""By the field's name."""


@functools.cache
def _integer_class(name: str, kind: pa.DataType) -> type:
    return Lookalike("int", (int,), {"__slots__": (), "__reduce_ex__": _as_plain_integer})


def _as_plain_integer(value: int, protocol: int) -> tuple[type, tuple[int]]:
    return int, (int(value),)


def integer_classes(types: Mapping[str, pa.DataType]) -> IntegerClasses:
    return {
        name: _integer_class(name, kind)
        for name, kind in types.items()
        if pa.types.is_integer(kind) and kind != pa.int64()
    }


def as_instances(values: Sequence[Any], integer_class: type) -> list[Any]:
    try:
        return list(map(integer_class, values))
    except TypeError:
        return [None if value is None else integer_class(value) for value in values]
