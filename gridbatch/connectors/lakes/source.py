"""One snapshot of a lake table as a source: Parquet files, less their deleted rows."""

import bisect
import copy
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gridbatch.columns.buffers import as_arrow
from gridbatch.columns.encodings import cheaper_type
from gridbatch.columns.ranges import ValueRange, range_of
from gridbatch.connectors.external import Opening
from gridbatch.connectors.lakes.columns import Column
from gridbatch.expr.bound import Bound, all_of, conjuncts
from gridbatch.expr.skipping import RangeTest
from gridbatch.formats.parquet.batches import read_batches
from gridbatch.formats.parquet.old_times import SparkCalendar
from gridbatch.formats.parquet.reader import open_parquet
from gridbatch.formats.parquet.statistics import possible_groups
from gridbatch.formats.paths.entries import Entry
from gridbatch.formats.paths.files import InputFile, reading
from gridbatch.formats.paths.locations import Location
from gridbatch.formats.reader import batch_of
from gridbatch.formats.s3.server import S3Server
from gridbatch.formats.source import Split, TypedSource
from gridbatch.formats.typed_input import naming, with_declared_types
from gridbatch.model.errors import InputError
from gridbatch.model.values import value

_TYPICAL_COMPRESSION_RATIO = 3
_VALUE_BYTES = 8
_TEXT_CODES = cheaper_type(pa.string())

Bits = np.ndarray[Any, np.dtype[np.uint8]]
"""One for each row of a file, the lowest bit first. Those past the end are 0."""
LoggedRanges = Callable[[Collection[str]], Sequence[Mapping[str, ValueRange]]]
"""For each file, what the table's log proves of some of these fields."""


@value
class DataFile:
    location: Location
    num_bytes: int
    num_records: int | None
    constants: Mapping[str, pa.Scalar]
    """The fields that have one value throughout, which only the log may hold."""
    deleted: Callable[[], Bits] | None = None


class _Share(NamedTuple):
    """One of `num_shares` runs of a file's row groups, so that the client reads no footer."""

    file: int
    number: int
    num_shares: int


def location_of(uri: str, server: S3Server | None) -> Location:
    """`uri` has no percent escapes."""
    scheme = urlsplit(uri).scheme
    if scheme in ("s3", "s3a", "s3n"):
        return Location(uri.partition("://")[2], server or S3Server.from_environment())
    if scheme not in ("", "file"):
        raise InputError(f"{uri} is in {scheme}:// storage. Only S3 and plain paths can be read.")
    return Location.of("/" + uri.removeprefix("file:").lstrip("/") if scheme else uri)


def logged_file(location: Location, num_bytes: int) -> InputFile:
    entry = Entry(location.path, "file", num_bytes) if location.s3 else location.find()
    if entry is None:
        raise InputError(f"{location} is in its table's log, but does not exist. Was it vacuumed?")
    return InputFile(location, entry, str(location), None)


class LakeSource(TypedSource):
    _condition: Bound | None = None
    _ruled_out: frozenset[int] = frozenset()
    _encoded: frozenset[str] = frozenset()

    def __init__(
        self,
        description: str,
        columns: Sequence[Column],
        files: Sequence[DataFile],
        logged_ranges: LoggedRanges,
        opening: Opening,
    ) -> None:
        self.description = description
        self._columns = {column.name: column for column in columns}
        self._files, self._settings = files, opening.settings
        self._logged_ranges: LoggedRanges | None = logged_ranges
        self.schema = opening.typed(pa.schema({c.name: c.type for c in columns}), description)
        self.fields = tuple(self.schema.names)
        self.is_local = any(file.location.s3 is None for file in files)
        self.is_cheap_to_reread = self.is_local
        self.num_bytes = sum(map(self._decoded_bytes, files))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_logged_ranges": None}  # The log stays in the client.

    def _decoded_bytes(self, file: DataFile) -> int:
        num_values = (file.num_records or 0) * len(self._columns)
        return max(_TYPICAL_COMPRESSION_RATIO * file.num_bytes, _VALUE_BYTES * num_values)

    def where(self, condition: Bound) -> "LakeSource":
        terms = [t for t in conjuncts(condition) if t.fields.isdisjoint(self._settings.types)]
        if not terms:
            return self
        narrowed = copy.copy(self)
        narrowed._condition = condition = all_of(filter(None, [self._condition, *terms]))
        test = RangeTest(condition)
        logged = self._logged_ranges(test.fields) if self._logged_ranges else None

        def may_hold(number: int, file: DataFile) -> bool:
            constant = {
                name: range_of(self._columns[name].filled(1, file.constants[name]))
                for name in file.constants.keys() & test.fields
            }
            return test.may_hold({**(logged[number] if logged else {}), **constant})

        narrowed._ruled_out |= {n for n, file in enumerate(self._files) if not may_hold(n, file)}
        return narrowed

    def encoding(self, fields: Collection[str]) -> "LakeSource":
        cheaper = copy.copy(self)
        cheaper._logged_ranges = self._logged_ranges
        texts = (name for name in fields if self._columns[name].type == pa.string())
        cheaper._encoded = frozenset(texts).difference(self._settings.types)
        return cheaper

    def splits(self, target_bytes: int) -> Sequence[Split]:
        splits: list[list[_Share]] = [[]]
        filled_bytes = 0
        for position, file in enumerate(self._files):
            num_bytes = self._decoded_bytes(file)
            count = max(1, min(num_bytes // target_bytes, self._most_shares(file)))
            for number in range(count):
                if filled_bytes and filled_bytes + num_bytes // count > target_bytes:
                    splits.append([])
                    filled_bytes = 0
                splits[-1].append(_Share(position, number, count))
                filled_bytes += num_bytes // count
        return [tuple(shares) for shares in splits]

    @staticmethod
    def _most_shares(file: DataFile) -> int:
        """Few writers make smaller row groups, and a share without one is a task for nothing."""
        return max((file.num_records or 0) // 2**19, file.num_bytes // 2**25)

    def batches(
        self, split: Split, schema: pa.Schema, batch_bytes: int
    ) -> Iterator[pa.RecordBatch]:
        for share in split:
            if share.file in self._ruled_out:
                continue
            file = self._files[share.file]
            with reading(str(file.location)):
                opened = logged_file(file.location, file.num_bytes)
                codable = [n for name in self._encoded for n in self._columns[name].stored_names]
                with naming(opened), open_parquet(opened, codable=codable) as parquet:
                    yield from self._read(parquet, share, schema.names, batch_bytes)

    def _read(
        self, parquet: pq.ParquetFile, share: _Share, names: Sequence[str], batch_bytes: int
    ) -> Iterator[pa.RecordBatch]:
        file, stored_schema = self._files[share.file], list(parquet.schema_arrow)
        tested = self._condition.fields if self._condition else ()
        stored = {
            name: field
            for name in {*names, *tested} - file.constants.keys()
            if (field := self._columns[name].find(stored_schema)) is not None
        }
        groups = _row_groups(parquet.metadata, share)
        if self._condition is not None:
            stored_names = {name: field.name for name, field in stored.items()}
            groups = possible_groups(parquet, groups, self._condition, self.schema, stored_names)
        deleted = file.deleted() if file.deleted and groups else None
        calendar = SparkCalendar(parquet)
        wanted = [stored[name].name for name in names if name in stored]
        # The fields that the file lacks take room too.
        own_bytes = batch_bytes * (len(wanted) + 1) // (len(names) + 1)
        codable = {stored[name].name for name in self._encoded if name in names and name in stored}
        coded = [f.name for f in stored_schema if f.name in codable and f.type == _TEXT_CODES]
        for first_row, raw, codes in read_batches(parquet, groups, wanted, coded, own_bytes):
            for name, column in codes.items():
                raw = raw.append_column(name, column)
            if deleted is not None:
                raw = _without_deleted(raw, first_row, deleted)
            calendar.check(raw)
            columns = {}
            for name in names:
                column, field = self._columns[name], stored.get(name)
                if field is None:
                    columns[name] = column.filled(len(raw), file.constants.get(name))
                elif field.name in codes:
                    columns[name] = raw[field.name]
                else:
                    columns[name] = column.converted(raw[field.name], field.type)
            if len(raw):
                yield with_declared_types(batch_of(columns, len(raw)), self._settings)


def _row_groups(metadata: pq.FileMetaData, share: _Share) -> Sequence[int]:
    sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
    starts = list(itertools.accumulate(sizes, initial=0))[:-1]
    first, end = (
        metadata.num_rows * n // share.num_shares for n in (share.number, share.number + 1)
    )
    return range(bisect.bisect_left(starts, first), bisect.bisect_left(starts, end))


def _without_deleted(batch: pa.RecordBatch, first_row: int, deleted: Bits) -> pa.RecordBatch:
    first_byte, first_bit = divmod(first_row, 8)
    own = deleted[first_byte : first_byte + len(batch) // 8 + 2]
    if not own.any():
        return batch
    is_kept = np.unpackbits(own, count=first_bit + len(batch), bitorder="little")[first_bit:] == 0
    if not batch.num_columns:
        return batch_of({}, int(is_kept.sum()))
    return batch.filter(as_arrow(is_kept))
