"""Telling the values that a function passed through, which keep their type, from computed ones.

A value is passed through if it is the very object that was read from a record. The verdict is for
each value by itself, so batching cannot change it. Python shares its small integers, so an integer
counts only under the name of its field, and only if the function was given that number there.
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

SHARED_INTEGERS = range(-5, 257)
LARGE_STRINGS = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
"""These need no verdict: any text under the name of a large_string field takes that type."""

_SHARED_IDS = (id(None), *map(id, SHARED_INTEGERS))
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


def _may_pass(field: str, kind: pa.DataType, name: str) -> bool:
    return kind not in LARGE_STRINGS and (field == name or not types.is_integer(kind))


class CallArguments:
    """For functions of records: call i was given row i of each of `arguments`."""

    def __init__(self) -> None:
        self.arguments: Sequence[Columns] = ()

    def _candidates(self, name: str) -> list[tuple[Columns, str]]:
        found = [
            (columns, field)
            for columns in self.arguments
            for field, kind in columns.reader.special_types.items()
            # Whether an integer field has been converted yet depends on the batching.
            if (field in columns or types.is_integer(kind)) and _may_pass(field, kind, name)
        ]
        # Where two arguments hold one small number, the other records must be able to decide.
        return sorted(found, key=lambda pair: (pair[1] != name, _bits(pair[0].types[pair[1]])))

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


def _bits(kind: pa.DataType) -> int:
    return int(kind.bit_width) if types.is_integer(kind) else 0


class Ledger(RecordReader):
    """For functions of groups: remembers the values it gave out for as long as they are in use."""

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__(schema)
        self._given: dict[str, dict[int, Any]] = defaultdict(dict)
        self._sweep_at: dict[str, int] = defaultdict(int)

    def convert(self, name: str, column: pa.Array) -> list[Any]:
        return self.remember(name, to_python(column))

    def remember(self, name: str, values: list[Any]) -> list[Any]:
        if name in self.special_types and _may_pass(name, self.types[name], name):
            given = self._given[name]
            if len(given) > self._sweep_at[name]:
                held = list(given.values())
                in_use = map(_UNUSED_REFERENCES.__lt__, map(sys.getrefcount, held))
                held = list(compress(held, in_use))
                given = self._given[name] = dict(zip(map(id, held), held, strict=True))
                self._sweep_at[name] = 2 * len(given)
            given.update(zip(map(id, values), values, strict=True))
            for shared in _SHARED_IDS:
                given.pop(shared, None)
        return values

    def passed_through(
        self, name: str, values: Sequence[Any], calls: Sequence[int], is_left: Flags
    ) -> Iterator[Piece]:
        for field, given in self._given.items():
            if _may_pass(field, self.types[field], name) and not given.keys().isdisjoint(
                map(id, values)
            ):
                same = np.fromiter(map(given.__contains__, map(id, values)), np.bool_, len(values))
                where = np.flatnonzero(same & is_left)
                if len(where):
                    is_left[where] = False
                    yield where, keep_type(pick(values, where.tolist()), name, self.types[field])
