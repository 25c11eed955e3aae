"""What a table in another system is to the client: an input to open, or an output to write."""

import abc
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow import types

from gridbatch.columns.nesting import join_lists, make_batch, split_lists
from gridbatch.columns.types.families import is_list, is_text
from gridbatch.columns.types.schemas import conform
from gridbatch.formats.export.rendering import as_text
from gridbatch.formats.reader import ReadSettings
from gridbatch.formats.source import Source
from gridbatch.model.errors import SchemaError, UsageError, unknown_field
from gridbatch.model.values import value


@value
class Opening:
    settings: ReadSettings
    job_dir: Path | None
    """For files that last as long as the job. None if no job will run, and no record be read."""

    def typed(self, own: pa.Schema, description: str) -> pa.Schema:
        """The schema once `types=` has been applied."""
        given = self.settings.types
        for name in given.keys() - set(own.names):
            raise unknown_field(name, own.names, f"types= for {description}")
        return pa.schema({field.name: given.get(field.name, field.type) for field in own})


class Interruptible:
    def interrupt(self) -> None:
        """Called from another thread, to end a wait for the other system."""


class ExternalInput(Interruptible, abc.ABC):
    """It stays in the client, so it may hold a password. Its source may not."""

    @abc.abstractmethod
    def open(self, opening: Opening) -> Source: ...


class ExternalOutput(Interruptible, abc.ABC):
    description: str

    @abc.abstractmethod
    def check(self) -> None:
        """Raise now what can be known before the job runs."""

    @abc.abstractmethod
    def write(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        """Commit all of the records, or none."""


def check_mode(mode: object, allowed: Collection[str], subject: str, others: str = "") -> None:
    if not (isinstance(mode, str) and mode in allowed):
        choices = " or ".join(map(repr, allowed))
        raise UsageError(f"mode={mode!r} is not valid for {subject}: give {choices}{others}.")


def common_type(kind: pa.DataType) -> pa.DataType:
    """The nearest of the types that other systems share with Arrow. `kind` is not nested."""
    if types.is_unsigned_integer(kind):
        signed = {8: pa.int16(), 16: pa.int32(), 32: pa.int64(), 64: pa.decimal128(20, 0)}
        return signed[kind.bit_width]
    if types.is_decimal(kind):
        scale = max(0, kind.scale)
        digits = max(scale, kind.precision - kind.scale + scale)
        return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_null(kind) or types.is_large_string(kind):
        return pa.string()
    for matches, common in (
        (types.is_float16, pa.float32()),
        (types.is_date, pa.date32()),
        (types.is_time, pa.time64("us")),
        (types.is_duration, pa.duration("us")),
        (types.is_large_binary, pa.binary()),
        (types.is_fixed_size_binary, pa.binary()),
    ):
        if matches(kind):
            return common
    return kind


def with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The same nesting, around other types."""
    if types.is_struct(kind):
        return pa.struct({field.name: with_leaves(field.type, change) for field in kind})
    if types.is_map(kind):
        return pa.map_(with_leaves(kind.key_type, change), with_leaves(kind.item_type, change))
    return pa.list_(with_leaves(kind.value_type, change)) if is_list(kind) else change(kind)


def fitted(batch: pa.RecordBatch, schema: pa.Schema, description: str) -> pa.RecordBatch:
    """`conform`, but a UUID may become its text."""
    targets = dict(zip(schema.names, schema.types, strict=True))
    columns = [
        _with_uuids_spelled(column, targets.get(name, column.type))
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    ]
    spelled = pa.schema(zip(batch.schema.names, (c.type for c in columns), strict=True))
    try:
        return conform(make_batch(columns, spelled, len(batch)), schema)
    except SchemaError as error:
        raise SchemaError(f"{description}: {error}") from error


def _with_uuids_spelled(column: pa.Array, target: pa.DataType) -> pa.Array:
    if column.type == pa.uuid() and is_text(target):
        return as_text(column)
    if is_list(column.type) and is_list(target) and column.type.value_type == pa.uuid():
        lengths, items = split_lists(column)
        items = _with_uuids_spelled(items, target.value_type)
        return join_lists(lengths, items, column.is_null(), pa.list_(items.type))
    return column
