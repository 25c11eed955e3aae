"""A source made of files: packs them into splits, and adds the fields that their paths give."""

import copy
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgpack
import pyarrow as pa

from gridbatch.expr.bound import Bound, all_of
from gridbatch.formats.paths.fields import PathFields
from gridbatch.formats.paths.files import InputFile, reading
from gridbatch.formats.reader import Piece, Reader, Reading, batch_of
from gridbatch.formats.rejects import BadRows
from gridbatch.formats.source import Source, Split
from gridbatch.model.errors import unknown_field
from gridbatch.model.warnings import GridBatchWarning, warn


class FileSource(Source):
    _condition: Bound | None = None
    _encoded: Collection[str] = ()
    _may_be_uneven: Collection[str] | None = None
    """None is all fields."""

    def __init__(self, reader: Reader, files: Sequence[InputFile], file_field: str | None) -> None:
        self._reader = reader
        self._whole_files = reader.inspect(files)
        self._path_fields = PathFields(files, file_field, reader.settings, reader.fields or ())
        more = f" and {len(files) - 1} more" if len(files) > 1 else ""
        self.description = files[0].name + more
        self.is_local = any(file.location.s3 is None for file in files)
        self.num_bytes = sum(piece.num_bytes for piece in self._whole_files)
        self._lacking_files, reader.names_by_file = _lacking_files(reader.names_by_file), {}
        self.keeps_rejects = reader.settings.keeps_rejects
        is_compressed = any(file.compression for file in files)
        self.is_cheap_to_reread = reader.is_cheap_to_reread and self.is_local and not is_compressed
        added = self._path_fields.schema
        self.fields = None if reader.fields is None else (*reader.fields, *added.names)
        self.schema = None if reader.schema is None else pa.schema([*reader.schema, *added])
        self._check_named_fields(self.fields)

    def _check_named_fields(self, fields: Sequence[str] | None) -> None:
        settings = self._reader.settings
        for option in ("types", "date_format"):
            by_name = settings.types if option == "types" else settings.options.date_format
            if fields and isinstance(by_name, dict):
                for name in by_name:
                    if name not in fields:
                        raise unknown_field(name, fields, f"{option}= for {self.description}")

    def where(self, condition: Bound) -> Source:
        if self.schema is None or self.keeps_rejects:  # Any row may decide a type, or be bad.
            return self
        narrowed = copy.copy(self)
        narrowed._condition = all_of(filter(None, [self._condition, condition]))
        return narrowed

    def warn_of_uneven_files(self, ignored: Collection[str]) -> None:
        self._may_be_uneven = ignored
        self._warn_of(self._lacking_files)

    def _warn_of(self, lacking_files: Mapping[str, str]) -> None:
        for name, file in lacking_files.items():
            if self._may_be_uneven is not None and name not in self._may_be_uneven:
                warn(
                    GridBatchWarning(
                        f"upsert: {file} lacks the field {name!r}, which other files have, so its"
                        " records set that field to null. To keep the stored values, upsert such"
                        " files by themselves."
                    )
                )

    def encoding(self, fields: Collection[str]) -> Source:
        cheaper = copy.copy(self)
        cheaper._encoded = frozenset(fields)
        return cheaper

    def splits(self, target_bytes: int) -> Sequence[Split]:
        splits: list[list[Piece]] = [[]]
        filled_bytes = 0
        for whole in self._whole_files:
            with reading(whole.file.name):
                pieces = self._reader.cut(whole, target_bytes)
            for piece in pieces:
                if filled_bytes and filled_bytes + piece.num_bytes > target_bytes:
                    splits.append([])
                    filled_bytes = 0
                splits[-1].append(piece)
                filled_bytes += piece.num_bytes
        return [tuple(pieces) for pieces in splits]

    def read(self, split: Split, fields: Sequence[str] | None, batch_bytes: int) -> "_FileSplit":
        if self._condition is not None:
            may_match = self._path_fields.may_match([each.file for each in split], self._condition)
            split = list(itertools.compress(split, may_match))
        state = Reading(
            fields, batch_bytes, BadRows(self.keeps_rejects), {}, self._condition, self._encoded
        )
        return _FileSplit(self._reader, self._path_fields, split, state)

    def settle(self, evidence: Sequence[bytes]) -> pa.Schema:
        unpacked = [msgpack.unpackb(packed) for packed in evidence]
        own = self._reader.settle([seen for _, seen, _ in unpacked])
        names_by_file: dict[str, set[str]] = {}
        for file, names in (pair for *_, files in unpacked for pair in files.items()):
            names_by_file.setdefault(file, set()).update(names)
        self._warn_of(_lacking_files(names_by_file))
        added = self._path_fields.schema
        types = {field.name: field.type for field in [*own, *added]}
        wanted = unpacked[0][0]
        if wanted is None and len(own):
            self._check_named_fields(list(types))
        return pa.schema({name: types[name] for name in _chosen(list(types), wanted)})

    def convert(self, raw_batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        return self._reader.convert(raw_batch, schema)


def _lacking_files(names_by_file: Mapping[str, Collection[str | None]]) -> dict[str, str]:
    """For each field that only some of the files have, one that lacks it."""
    every = {name for names in names_by_file.values() for name in names if name is not None}
    return {name: file for file, own in names_by_file.items() for name in every.difference(own)}


def _chosen(present: Sequence[str], wanted: Sequence[str] | None) -> Sequence[str]:
    return present if wanted is None else list(filter(set(present).__contains__, wanted))


class _FileSplit:
    def __init__(
        self, reader: Reader, path_fields: PathFields, pieces: Sequence[Piece], state: Reading
    ) -> None:
        self._reader, self._path_fields, self._pieces = reader, path_fields, pieces
        self._wanted = None if state.fields is None else list(state.fields)
        own_fields = self._wanted
        if reader.fields is not None:
            own_fields = list(_chosen(reader.fields, self._wanted))
        self._state = replace(state, fields=own_fields)
        self._names_by_file: dict[str, list[str]] = {}
        """Only where the records are all that shows them."""

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for piece in self._pieces:
            with reading(piece.file.name):
                for batch in self._reader.read(piece, self._state):
                    if batch.num_rows:
                        self._note_names(batch, piece.file)
                        yield self._with_path_fields(batch, piece.file)

    def _note_names(self, batch: pa.RecordBatch, file: InputFile) -> None:
        if self._reader.fields is None:
            known = self._names_by_file.get(file.name, [])
            self._names_by_file[file.name] = sorted({*known, *batch.schema.names})

    def _with_path_fields(self, batch: pa.RecordBatch, file: InputFile) -> pa.RecordBatch:
        columns: dict[str, Any] = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns |= self._path_fields.columns(file, batch, self._wanted)
        names = _chosen(list(columns), self._wanted)
        return batch_of({name: columns[name] for name in names}, batch.num_rows)

    def evidence(self) -> bytes:
        return bytes(msgpack.packb([self._wanted, self._state.evidence, self._names_by_file]))

    def rejects(self) -> Iterator[pa.RecordBatch]:
        return self._state.bad_rows.batches()
