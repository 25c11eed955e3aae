"""Telling the values that a function passed through, which keep their type, from computed ones.

A value is passed through if it was read from a record: each of those is an object of its own. The
verdict is for each value by itself, so batching cannot change it. Integers are not judged here,
since Python shares them; `narrow_integers` has a class for each field's.
"""

import operator
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from pyarrow import types

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Flags, Numbers
from gridbatch.columns.values import to_python
from gridbatch.udf.records import Columns, RecordReader
from gridbatch.udf.results.arrays import Piece, keep_type, pick

LARGE_STRINGS = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
"""These need no verdict: any text under the name of a large_string field takes that type."""

# What the ledger's sweep counts for a value that nothing else holds.
_UNUSED_REFERENCES = next(map(sys.getrefcount, [object()])) + 1


class Origins(Protocol):
    def passed_through(
        self, name: str, values: Sequence[Any], calls: Sequence[int], is_left: Flags
    ) -> Iterator[Piece]:
        """Give arrays for some of the values that `is_left` marks, and unmark those."""


def take_field(columns: Columns, name: str, rows: Numbers) -> pa.Array:
    array = gather(columns.batch.column(name), rows)
    if name in columns and types.is_nested(array.type):
        # A function can change a list or a dict in place.
        values = pick(columns[name], rows.tolist())
        if values != to_python(array):
            return keep_type(values, name, array.type)
    return array


def _is_judged_here(kind: pa.DataType) -> bool:
    return kind not in LARGE_STRINGS and not types.is_integer(kind)


class CallArguments:
    """For functions of records: call i was given row i of each of `arguments`."""

    def __init__(self) -> None:
        self.arguments: Sequence[Columns] = ()

    def _candidates(self, name: str) -> list[tuple[Columns, str]]:
        found = [
            (columns, field)
            for columns in self.arguments
            for field, kind in columns.reader.special_types.items()
            if field in columns and _is_judged_here(kind)
        ]
        return sorted(found, key=lambda pair: pair[1] != name)

    def passed_through(
        self, name: str, values: Sequence[Any], calls: Sequence[int], is_left: Flags
    ) -> Iterator[Piece]:
        for columns, field in self._candidates(name):
            same = map(operator.is_, values, map(columns[field].__getitem__, calls))
            where = np.flatnonzero(np.fromiter(same, np.bool_, len(values)) & is_left)
            if len(where):
                is_left[where] = False
                yield where, take_field(columns, field, np.array(calls)[where])
            if not is_left.any():
                return


class Ledger(RecordReader):
    """For functions of groups: remembers the values it gave out for as long as they are in use."""

    def __init__(self, schema: pa.Schema, *, traces_integers: bool) -> None:
        super().__init__(schema, traces_integers=traces_integers)
        self._given: dict[str, dict[int, Any]] = defaultdict(dict)
        self._sweep_at: dict[str, int] = defaultdict(int)

    def traced(self, name: str, values: list[Any]) -> list[Any]:
        if name in self.special_types and _is_judged_here(self.types[name]):
            given = self._given[name]
            if len(given) > self._sweep_at[name]:
                held = list(given.values())
                in_use = map(_UNUSED_REFERENCES.__lt__, map(sys.getrefcount, held))
                held = list(compress(held, in_use))
                given = self._given[name] = dict(zip(map(id, held), held, strict=True))
                self._sweep_at[name] = 2 * len(given)
            given.update(zip(map(id, values), values, strict=True))
            given.pop(id(None), None)
        return super().traced(name, values)

    def passed_through(
        self, name: str, values: Sequence[Any], calls: Sequence[int], is_left: Flags
    ) -> Iterator[Piece]:
        for field, given in self._given.items():
            if not given.keys().isdisjoint(map(id, values)):
                same = np.fromiter(map(given.__contains__, map(id, values)), np.bool_, len(values))
                where = np.flatnonzero(same & is_left)
                if len(where):
                    is_left[where] = False
                    yield where, keep_type(pick(values, where.tolist()), name, self.types[field])
