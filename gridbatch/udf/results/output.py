"""One output of a function: the dicts and records that it emitted, turned into batches."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Flags
from gridbatch.columns.types.schemas import conform
from gridbatch.udf.narrow_integers import integer_classes
from gridbatch.udf.results.arrays import (
    Piece,
    field_names,
    field_values,
    pick,
    positions_by,
    to_array,
    weave,
)
from gridbatch.udf.results.building import Pacer, batch_of
from gridbatch.udf.results.origins import LARGE_STRINGS, Origins, take_field

_COLUMNS = operator.attrgetter("_gridbatch_columns")
_ROW = operator.attrgetter("_gridbatch_row")


class Output:
    def __init__(
        self,
        schema: pa.Schema | None,
        inputs: Sequence[pa.Schema],
        origins: Origins | None,
        batch_bytes: int,
    ) -> None:
        self.schema = schema
        self.pacer = Pacer(batch_bytes)
        self.items: list[Any] = []
        """Dicts, and records that are rows of a batch."""
        self.calls: list[int] = []
        """The call that emitted each item."""
        self._origins = origins
        self._targets = {field.name: field.type for field in schema or ()}
        self._input_types = {f.name: f.type for one in reversed(inputs) for f in one}
        self._integer_fields: dict[str, dict[pa.DataType, type]] = {}
        for field in itertools.chain.from_iterable(inputs):
            for integer_class in integer_classes({field.name: field.type}).values():
                self._integer_fields.setdefault(field.name, {})[field.type] = integer_class

    def flush(self) -> Iterator[pa.RecordBatch]:
        if self.items:
            items, calls = self.items.copy(), self.calls.copy()
            self.items.clear()
            self.calls.clear()
            yield from self.pacer.build(self._make_batch, items, calls)

    def _make_batch(self, items: Sequence[Any], calls: Sequence[int]) -> pa.RecordBatch:
        classes = set(map(type, items))
        if classes == {dict}:
            columns = self._from_dicts(items, calls)
        elif dict not in classes and len(set(map(id, map(_COLUMNS, items)))) == 1:
            columns = _from_records(items)
        else:
            columns = self._from_mixture(items, calls)
        batch = batch_of(columns, len(items))
        return batch if self.schema is None else conform(batch, self.schema)

    def _from_mixture(self, items: Sequence[Any], calls: Sequence[int]) -> dict[str, pa.Array]:
        sources = positions_by(type(item) is dict or id(_COLUMNS(item)) for item in items)
        pieces: dict[str, list[Piece]] = {}
        naming = []
        for source, where in sources.items():
            if source is True:
                columns = self._from_dicts(pick(items, where), pick(calls, where))
            else:
                columns = _from_records(pick(items, where))
            naming += where if source is True else where[:1]
            for name, column in columns.items():
                pieces.setdefault(name, []).append((where, column))
        return {
            name: weave(pieces[name], len(items), name, self._targets.get(name))
            for name in field_names(pick(items, sorted(naming)))
        }

    def _from_dicts(self, dicts: Sequence[Any], calls: Sequence[int]) -> dict[str, pa.Array]:
        return {n: self._column(n, field_values(dicts, n), calls) for n in field_names(dicts)}

    def _column(self, name: str, values: list[Any], calls: Sequence[int]) -> pa.Array:
        target, input_type = self._targets.get(name), self._input_types.get(name, pa.null())
        if all(value is None for value in values):
            return pa.nulls(len(values), input_type)
        is_left = np.ones(len(values), np.bool_)
        pieces = list(self._integers_passed_through(name, values, is_left))
        if self._origins and is_left.any():
            pieces += self._origins.passed_through(name, values, calls, is_left)
        if not pieces:
            column = to_array(values, name, target)
        else:
            if is_left.any():
                rest = np.flatnonzero(is_left)
                pieces.append((rest, to_array(pick(values, rest.tolist()), name, target)))
            column = weave(pieces, len(values), name, target)
        return column.cast(input_type) if LARGE_STRINGS.get(input_type) == column.type else column

    def _integers_passed_through(
        self, name: str, values: list[Any], is_left: Flags
    ) -> Iterator[Piece]:
        """An integer keeps its type only under the name of its field."""
        for kind, integer_class in self._integer_fields.get(name, {}).items():
            is_read = map(operator.is_, map(type, values), itertools.repeat(integer_class))
            where = np.flatnonzero(np.fromiter(is_read, np.bool_, len(values)))
            if len(where):
                is_left[where] = False
                read = values if len(where) == len(values) else pick(values, where.tolist())
                yield where, pa.array(read, kind)


def _from_records(records: Sequence[Any]) -> dict[str, pa.Array]:
    columns, rows = _COLUMNS(records[0]), np.fromiter(map(_ROW, records), np.int64, len(records))
    return {name: take_field(columns, name, rows) for name in columns.types}
