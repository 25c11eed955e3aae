"""A user's own reader: any object whose `read(file)` gives the records of one binary file."""

import io
import itertools
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from gridbatch.columns.types.schemas import as_schema, conform, normalize_schema, unify
from gridbatch.formats.memory import arrow_batches
from gridbatch.formats.reader import Piece, Reader, Reading, ReadSettings
from gridbatch.formats.typed_input import naming, with_declared_types
from gridbatch.model.errors import InputError, SchemaError
from gridbatch.udf.record_classes import is_class_record
from gridbatch.udf.results.building import batches_from_dicts


class _NamedFile(io.BufferedReader):
    name = ""


class UserReader(Reader):
    def __init__(self, settings: ReadSettings, reader: Any) -> None:
        super().__init__(settings)
        self._reader = reader
        if getattr(reader, "schema", None) is not None:
            declared = settings.declared_types
            own = as_schema(reader.schema)
            self.schema = pa.schema({f.name: declared.get(f.name, f.type) for f in own})
            self.fields = tuple(own.names)

    def read(self, piece: Piece, reading: Reading) -> Iterator[pa.RecordBatch]:
        with naming(piece.file), _NamedFile(piece.file.open()) as file:
            file.name = piece.file.name
            for given in self._batches(file, reading.batch_bytes):
                batch = with_declared_types(given, self.settings)
                if self.schema is not None:
                    yield conform(batch, self.schema)
                    continue
                if reading.fields is not None:
                    batch = batch.select([n for n in batch.schema.names if n in reading.fields])
                seen = unify([_schema_in(reading.evidence), batch.schema])
                reading.evidence["schema"] = seen.serialize().to_pybytes()
                yield batch

    def _batches(self, file: _NamedFile, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        try:
            given = self._reader.read(file)
            is_whole = hasattr(given, "__arrow_c_stream__") or _is_record(given)
            items = [given] if is_whole else given
            for are_records, run in itertools.groupby(items, _is_record):
                if are_records:
                    yield from batches_from_dicts(run, batch_bytes)
                else:
                    for data in run:
                        yield from arrow_batches(data, batch_bytes)
        except SchemaError:
            raise
        except Exception as error:
            raise InputError(
                f"{type(self._reader).__name__} failed to read {file.name}:"
                f" {type(error).__name__}: {error}\n{traceback.format_exc()}"
            ) from error

    def settle(self, evidence: Sequence[Mapping[str, Any]]) -> pa.Schema:
        if self.schema is not None:
            return self.schema
        return normalize_schema(unify(map(_schema_in, evidence)))


def _is_record(item: object) -> bool:
    return isinstance(item, Mapping) or is_class_record(item)


def _schema_in(evidence: Mapping[str, Any]) -> pa.Schema:
    packed = evidence.get("schema")
    return pa.ipc.read_schema(pa.py_buffer(packed)) if packed else pa.schema([])
