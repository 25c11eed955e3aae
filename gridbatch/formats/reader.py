"""What each format's reader provides, and the helpers that they share."""

import abc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.columns.types.schemas import conform
from gridbatch.expr.bound import Bound
from gridbatch.formats.options import Options
from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.rejects import BadRows
from gridbatch.model.values import value


@value
class ReadSettings:
    options: Options
    types: Mapping[str, pa.DataType]
    """The user's `types=`."""
    table_types: Mapping[str, pa.DataType]
    """The types of the table that is being appended to."""
    keeps_rejects: bool
    named_fields: frozenset[str] = frozenset()
    """What the program asks for by name. Only then is an unnamed pandas index a field."""

    @property
    def declared_types(self) -> dict[str, pa.DataType]:
        return {**self.table_types, **self.types}


@value
class Piece:
    """Whole records of one file."""

    file: InputFile
    num_bytes: int
    """An estimate of its size once decoded."""
    start: int = 0
    """A byte offset in the decoded text, or in Parquet a row group."""
    end: int | None = None
    first_line: int | None = None
    """Counted beforehand only where bad rows are kept, since each of those needs its line."""
    layout: Any = None
    """What the reader learnt about the file when it was opened."""


@dataclass
class Reading:
    """One pass over one split."""

    fields: Sequence[str] | None
    batch_bytes: int
    bad_rows: BadRows
    evidence: dict[str, Any] = field(default_factory=dict)
    """What has been seen of the types so far, as values that msgpack can write."""
    condition: Bound | None = None
    """Records for which it is not true may be left out."""
    encoded: Collection[str] = ()
    """Fields that may come in their cheaper form."""


class Reader(abc.ABC):
    """Reads the files of one input. It is pickled for each task, so it holds nothing per file."""

    fields: tuple[str, ...] | None = None
    schema: pa.Schema | None = None
    is_cheap_to_reread = False

    def __init__(self, settings: ReadSettings) -> None:
        self.settings = settings
        self.names_by_file: dict[str, Collection[str | None]] = {}
        """Set along with `fields`. It is taken away before the reader is pickled."""

    def inspect(self, files: Sequence[InputFile]) -> list[Piece]:
        """Learn `fields` and `schema` where that is cheap. Return one piece for each file."""
        return [Piece(file, file.decoded_bytes) for file in files]

    def cut(self, whole: Piece, target_bytes: int) -> list[Piece]:
        return [whole]

    @abc.abstractmethod
    def read(self, piece: Piece, reading: Reading) -> Iterator[pa.RecordBatch]: ...

    def settle(self, evidence: Sequence[Mapping[str, Any]]) -> pa.Schema:
        return self.schema

    def convert(self, raw_batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        return conform_selected(raw_batch, schema)


def conform_selected(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """`conform`, leaving out the fields that `schema` lacks."""
    present = set(batch.schema.names)
    return conform(batch.select([name for name in schema.names if name in present]), schema)


def batch_of(columns: Mapping[str, pa.Array], num_rows: int) -> pa.RecordBatch:
    """Make a batch that knows its length even with no columns."""
    if columns:
        return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))
    return pa.RecordBatch.from_arrays([pa.nulls(num_rows)], names=[""]).select([])


def with_folder_texts(
    batch: pa.RecordBatch, file: InputFile, wanted: Collection[str]
) -> pa.RecordBatch:
    """Add the fields that other files hold, but that this one has only in its folders' names."""
    for key, text in file.folder_values:
        if key in wanted and key not in batch.schema.names:
            batch = batch.append_column(key, pa.repeat(pa.scalar(text, pa.string()), len(batch)))
    return batch


def convert_columns(
    batch: pa.RecordBatch, schema: pa.Schema, convert: Callable[[pa.Array, pa.Field], pa.Array]
) -> pa.RecordBatch:
    """Give `batch` the fields of `schema`, calling `convert` on those of another type."""
    columns = {}
    for target in schema:
        position = batch.schema.get_field_index(target.name)
        column = batch.column(position) if position >= 0 else None
        if column is None or column.null_count == len(column):
            column = pa.nulls(batch.num_rows, target.type)
        columns[target.name] = column if column.type == target.type else convert(column, target)
    return batch_of(columns, batch.num_rows)


def single_batch(table: pa.Table) -> pa.RecordBatch:
    columns = [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for column in table.columns
    ]
    return batch_of(dict(zip(table.column_names, columns, strict=True)), table.num_rows)


def without_rows(batch: pa.RecordBatch, rows: Collection[int]) -> pa.RecordBatch:
    if not rows:
        return batch
    if not batch.num_columns:
        return batch_of({}, batch.num_rows - len(rows))
    return batch.take(np.delete(np.arange(batch.num_rows), list(rows)))
