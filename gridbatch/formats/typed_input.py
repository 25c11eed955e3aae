"""What the inputs that bring their own types share: Parquet, and a user's reader."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from gridbatch.columns.types.casting import cast_exactly
from gridbatch.columns.types.families import is_text
from gridbatch.formats.export.rendering import as_text
from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.reader import ReadSettings, batch_of
from gridbatch.formats.text_types.parsing import apply_types, declared_parsers
from gridbatch.model.errors import SchemaError


@contextlib.contextmanager
def naming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise SchemaError(f"{file.name}: {error}") from error


def with_declared_types(batch: pa.RecordBatch, settings: ReadSettings) -> pa.RecordBatch:
    """Only `types=` turns text into other values or back. A table's types change no value."""
    declared = settings.declared_types
    columns, parsed = {}, []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        target = declared.get(name, column.type)
        if name in settings.types and is_text(target) != is_text(column.type):
            columns[name] = as_text(column)
            parsed.append(name)
        else:
            columns[name] = cast_exactly(column, target, name)
    parsers = declared_parsers(parsed, settings)
    return apply_types(batch_of(columns, batch.num_rows), parsers, declared, _refuse)


def _refuse(row: int, reason: str) -> None:
    raise SchemaError(reason)
