"""Parquet files, a bounded batch at a time, with the types that their writer had."""

import base64
import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from gridbatch.columns.encodings import cheaper_type
from gridbatch.columns.foreign import learn_period_type, range_indexes, unnamed_indexes, with_ranges
from gridbatch.columns.types.families import is_number
from gridbatch.columns.types.schemas import normalize_schema, unify
from gridbatch.formats.parquet.batches import mostly_codes, read_batches
from gridbatch.formats.parquet.old_times import (
    SparkCalendar,
    check_int96,
    has_nanoseconds,
    int96_fields,
)
from gridbatch.formats.parquet.statistics import possible_groups
from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.paths.files import reading as reading_file
from gridbatch.formats.reader import Piece, Reader, Reading, batch_of, with_folder_texts
from gridbatch.formats.typed_input import naming, with_declared_types
from gridbatch.model.errors import SchemaError
from gridbatch.model.units import KIB

_PROBED_ROWS = 1024


@contextlib.contextmanager
def open_parquet(
    file: InputFile, int96_unit: str = "us", codable: Collection[str] = (), group: int = 0
) -> Iterator[pq.ParquetFile]:
    """In nanoseconds, the year 9999 that warehouses use for "no end" would wrap round.

    The fields in `codable` are read as dictionaries if that is how `group` stores them.
    """
    with file.open() as stream:
        opened = functools.partial(
            pq.ParquetFile,
            stream,
            pre_buffer=False,
            buffer_size=1024 * KIB if file.location.s3 else 64 * KIB,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        )
        parquet = opened()
        if b"pandas.period" in _arrow_note(parquet):
            learn_period_type()
            parquet = opened()
        if codable and (leaves := mostly_codes(parquet, group, codable)):
            parquet = opened(metadata=parquet.metadata, read_dictionary=leaves)
        yield parquet


def _arrow_note(parquet: pq.ParquetFile) -> bytes:
    return base64.b64decode((parquet.metadata.metadata or {}).get(b"ARROW:schema", b""))


def _written_schema(parquet: pq.ParquetFile) -> pa.Schema:
    """Parquet has no seconds and no date64, but Arrow's writer records the types that it had."""
    stored, note = parquet.schema_arrow, _arrow_note(parquet)
    if not note or int96_fields(parquet):
        return normalize_schema(stored)
    written = pa.ipc.read_schema(pa.py_buffer(note))
    if written.names != stored.names:
        return normalize_schema(stored)
    fields = zip(written, stored, strict=True)
    return normalize_schema(pa.schema(a if _has_coarse_time(a.type) else b for a, b in fields))


def _bare_times(parquet: pq.ParquetFile) -> dict[str, pa.DataType]:
    """Rust's writer stores seconds and date64 as plain integers, which only its note explains."""
    written, stored = _written_schema(parquet), normalize_schema(parquet.schema_arrow)
    return {a.name: a.type for a, b in zip(written, stored, strict=True) if a.type != b.type}


def _has_coarse_time(kind: pa.DataType) -> bool:
    if kind == pa.date64() or getattr(kind, "unit", None) == "s":
        return True
    return any(_has_coarse_time(kind.field(number).type) for number in range(kind.num_fields))


class ParquetReader(Reader):
    schema: pa.Schema
    is_cheap_to_reread = True

    def inspect(self, files: Sequence[InputFile]) -> list[Piece]:
        pieces, schemas = [], []
        for file in files:
            with reading_file(file.name), naming(file), open_parquet(file) as parquet:
                schemas.append(self._own_schema(parquet))
                sizes = _row_group_sizes(parquet.metadata)
            pieces.append(Piece(file, sum(sizes), end=len(sizes), layout=sizes))
        try:
            self.schema = unify(schemas)
        except SchemaError:
            self.schema = _unify_by_values(files, schemas)
        self.fields = tuple(self.schema.names)
        self.names_by_file = {f.name: own.names for f, own in zip(files, schemas, strict=True)}
        return pieces

    def _own_schema(self, parquet: pq.ParquetFile) -> pa.Schema:
        declared = self.settings.declared_types
        left_out = unnamed_indexes(parquet.schema_arrow) - {*declared, *self.settings.named_fields}
        types = {f.name: f.type for f in _written_schema(parquet) if f.name not in left_out}
        types |= dict.fromkeys(_range_indexes(parquet), pa.int64())
        return pa.schema({name: declared.get(name, kind) for name, kind in types.items()})

    def cut(self, whole: Piece, target_bytes: int) -> list[Piece]:
        pieces: list[Piece] = []
        for number, size in enumerate(whole.layout):
            if pieces and pieces[-1].num_bytes + size <= target_bytes:
                grown = pieces[-1].num_bytes + size
                pieces[-1] = replace(pieces[-1], num_bytes=grown, end=number + 1)
            else:
                pieces.append(Piece(whole.file, size, number, number + 1))
        return pieces

    def read(self, piece: Piece, reading: Reading) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema([self.schema.field(name) for name in reading.fields or ()])
        groups: Sequence[int] = range(piece.start, piece.end or 0)
        cheaper = {f.name: cheaper_type(f.type) for f in wanted if f.name in reading.encoded}
        codable = {name: kind for name, kind in cheaper.items() if pa.types.is_dictionary(kind)}
        with naming(piece.file), contextlib.ExitStack() as files:
            opened = functools.partial(open_parquet, piece.file, codable=codable, group=piece.start)
            parquet = _open_for_exact_times(opened, groups, wanted, files)
            if reading.condition is not None:
                groups = possible_groups(parquet, groups, reading.condition, self.schema)
            present = [name for name in wanted.names if name in parquet.schema_arrow.names]
            ranges = {n: r for n, r in _range_indexes(parquet).items() if n in wanted.names}
            absent = {f.name: f.type for f in wanted if f.name not in (*present, *ranges)}
            settings = replace(self.settings, types={**absent, **self.settings.types})
            calendar = SparkCalendar(parquet)
            times = {
                name: kind
                for name, kind in _bare_times(parquet).items()
                if name in present and not is_number(wanted.field(name).type)
            }
            coded = [f.name for f in parquet.schema_arrow if f.type == codable.get(f.name)]
            others = pa.schema(field for field in wanted if field.name not in coded)
            batches = read_batches(parquet, groups, present, coded, reading.batch_bytes)
            for first_row, stored, codes in batches:
                calendar.check(stored)
                for name, kind in times.items():
                    place = stored.schema.get_field_index(name)
                    stored = stored.set_column(place, name, stored[name].cast(kind))
                batch = with_ranges(stored, ranges, first_row)
                batch = with_folder_texts(batch, piece.file, others.names)
                batch = self.convert(with_declared_types(batch, settings), others)
                if codes:
                    columns = {n: codes[n] if n in codes else batch[n] for n in wanted.names}
                    batch = batch_of(columns, len(stored))
                yield batch


def _range_indexes(parquet: pq.ParquetFile) -> dict[str, range]:
    return range_indexes(parquet.schema_arrow, parquet.metadata.num_rows)


def _open_for_exact_times(
    opened: Callable[[str], contextlib.AbstractContextManager[pq.ParquetFile]],
    groups: Sequence[int],
    wanted: pa.Schema,
    files: contextlib.ExitStack,
) -> pq.ParquetFile:
    in_us = files.enter_context(opened("us"))
    names = [name for name in int96_fields(in_us) if name in wanted.names]
    if not names:
        return in_us
    in_ns = files.enter_context(opened("ns"))
    unit = "ns" if any(has_nanoseconds(wanted.field(name).type) for name in names) else "us"
    for name in names:
        check_int96(in_us, in_ns, groups, name, unit)
    return in_ns if unit == "ns" else in_us


def _unify_by_values(files: Sequence[InputFile], schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Where types conflict, that of a field with only nulls was its writer's guess, and yields."""
    fields = []
    for name in dict.fromkeys(name for schema in schemas for name in schema.names):
        pairs = zip(files, schemas, strict=True)
        own = [(file, pa.schema([s.field(name)])) for file, s in pairs if name in s.names]
        try:
            common = unify(schema for _, schema in own)
        except SchemaError:
            common = pa.schema([])
            for file, schema in [pair for pair in own if _has_values(pair[0], name)] or own[:1]:
                with naming(file):
                    common = unify([common, schema])
        fields += common
    return pa.schema(fields)


def _has_values(file: InputFile, name: str) -> bool:
    with reading_file(file.name), open_parquet(file) as parquet:
        if name in _range_indexes(parquet):
            return True
        batches = parquet.iter_batches(_PROBED_ROWS, columns=[name], use_threads=False)
        return any(batch[name].null_count < len(batch) for batch in batches)


def _row_group_sizes(metadata: pq.FileMetaData) -> list[int]:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    # Dictionaries make the stated size far smaller than the decoded one.
    return [max(group.total_byte_size, 8 * group.num_rows * group.num_columns) for group in groups]
