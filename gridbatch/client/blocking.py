"""The classes of `gridbatch.sync`."""

import itertools
from collections.abc import Iterator
from typing import Any, Self

import pyarrow as pa

from gridbatch.client.actions import table as table_actions
from gridbatch.client.actions.action import Blocking
from gridbatch.client.actions.grid import GridCore, JobCore
from gridbatch.client.actions.table import TableActions
from gridbatch.client.jobs.exporting import write_iceberg_files
from gridbatch.client.jobs.writing import WriterCore
from gridbatch.client.showing.display import ShownTable
from gridbatch.udf.records import Record, to_records


class Table(TableActions, ShownTable, Blocking):
    """A lazy table. Builders return another; actions run a job."""

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Run the job, and go through its batches in order, in bounded memory."""
        return self._background.block_each(table_actions.batches(self))

    def records(self) -> Iterator[Record]:
        """Run the job, and go through its records in order, in bounded memory."""
        for batch in self.batches():
            yield from to_records(batch)

    def write_iceberg(self, table: Any, *, mode: str = "append") -> None:
        """Add to a PyIceberg table, or replace its records, in one commit."""
        self._background.block(write_iceberg_files(self, table, mode)).commit()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Run the job, and stream its batches to a library that takes Arrow data."""
        batches = self._background.block_each(table_actions.batches(self, with_empty=True))
        first = next(batches)
        reader = pa.RecordBatchReader.from_batches(first.schema, itertools.chain([first], batches))
        return reader.__arrow_c_stream__(requested_schema)


class Job(JobCore[Table], Blocking):
    """A job that runs by itself."""


class Writer(WriterCore, Blocking):
    """An append. Leaving its block commits it, unless an exception is on its way out."""

    def __enter__(self) -> Self:
        self._background.block(self._open())
        return self

    def __exit__(self, error_class: type[BaseException] | None, *details: object) -> None:
        self._background.block(self._close(commits=error_class is None))


class Grid(GridCore[Table, Job, Writer], Blocking):
    """A connection to a cluster. It closes with its `with` block, `close`, or the program."""

    _table_class, _job_class, _writer_class = Table, Job, Writer

    def close(self) -> None:
        self._session.close_now(went_well=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_class: type[BaseException] | None, *details: object) -> None:
        self._session.close_now(went_well=error_class is None)
