"""Reading a segment with the fields that its table has now, whatever it was written with."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import as_arrow
from gridbatch.columns.encodings import decoded
from gridbatch.columns.ranges import ValueRange
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.families import key_kind
from gridbatch.model.errors import SchemaError
from gridbatch.model.tables import PLACE, Origin
from gridbatch.model.task import SegmentFile
from gridbatch.storage.segments.reader import Columns, SegmentReader, Types, open_segment

_MADE_VALUE_BYTES = 8


class FittedReader:
    """A `SegmentReader` that renames and widens, gives nulls for absent fields, and gives PLACE."""

    def __init__(
        self, reader: SegmentReader, sources: dict[str, pa.Field], types: Types, first_place: int
    ) -> None:
        self.footer = reader.footer
        self._reader, self._types, self._first_place = reader, types, first_place
        self._sources = {n: f for n, f in sources.items() if f.name in reader.footer.leaves}

    def is_narrow(self, name: str) -> bool:
        return name not in self._sources or self._reader.is_narrow(self._sources[name].name)

    def ranges(self, names: Sequence[str]) -> list[dict[str, ValueRange]]:
        alike = {
            source.name: name
            for name in names
            if (source := self._sources.get(name))
            and key_kind(source.type) == key_kind(self._types[name])
        }
        groups = self._reader.ranges(list(alike))
        return [{alike[stored]: known for stored, known in group.items()} for group in groups]

    def group_bytes(self, names: Sequence[str]) -> list[int]:
        stored = self._stored(names)
        made = np.array(self.footer.group_rows) * (len(names) - len(stored)) * _MADE_VALUE_BYTES
        return list(map(int, made + self._reader.group_bytes(stored) if stored else made))

    def read(self, groups: Sequence[int], names: Sequence[str]) -> Columns:
        num_rows = sum(self.footer.group_rows[group] for group in groups)
        ((_, columns),) = self.read_pieces(groups, names, num_rows)
        return columns

    def read_pieces(
        self, groups: Sequence[int], names: Sequence[str], piece_rows: int
    ) -> Iterator[tuple[int, Columns]]:
        if PLACE in names:
            starts = [self._first_place + start for start in self.footer.group_starts]
            places = as_arrow(np.concatenate([np.arange(*starts[g : g + 2]) for g in groups]))
        start = 0
        for length, stored in self._reader.read_pieces(groups, self._stored(names), piece_rows):
            columns = {name: self._fitted(name, stored, length) for name in names if name != PLACE}
            if PLACE in names:
                columns[PLACE] = places.slice(start, length)
            yield length, columns
            start += length

    def _stored(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(self._sources[n].name for n in names if n in self._sources))

    def _fitted(self, name: str, stored: Columns, length: int) -> pa.Array:
        source, kind = self._sources.get(name), self._types[name]
        if source is None:
            return pa.nulls(length, kind)
        if source.type == kind:
            return stored[source.name]
        try:
            return cast_exactly(decoded(stored[source.name], source.type), kind, name)
        except SchemaError as error:
            raise SchemaError(
                f"{error} A kept version from before a replace or a revert has it as {source.type}."
                " Leave such versions out, or let them go by altering the table with keep='0s'."
            ) from None


@contextlib.contextmanager
def open_fitted(
    file: SegmentFile, types: Types, as_codes: Iterable[str]
) -> Iterator[SegmentReader | FittedReader]:
    origin = file.stored.origin if file.stored else None
    if file.stored is None or (origin is None and PLACE not in types):
        with open_segment(file, types, as_codes) as reader:
            yield reader
        return
    written = _types_of(origin.schema) if origin else {}
    names = {name: (origin or Origin(b"")).name_in_file(name) for name in types if name != PLACE}
    sources = {
        name: pa.field(stored, written.get(stored, types[name]))
        for name, stored in names.items()
        if stored is not None
    }
    coded = [sources[name].name for name in as_codes if name in sources]
    coded = [name for name in coded if origin is None or name in written]
    with open_segment(file, {f.name: f.type for f in sources.values()}, coded) as reader:
        yield FittedReader(reader, sources, types, file.stored.first_place)


@functools.lru_cache(maxsize=64)
def _types_of(serialized_schema: bytes) -> Types:
    return {field.name: field.type for field in pa.ipc.read_schema(pa.py_buffer(serialized_schema))}
