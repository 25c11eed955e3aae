"""A table's actions, written once for the async and the blocking interface."""

import contextlib
import os
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from gridbatch.client import arguments
from gridbatch.client.actions.action import action, action_giving_self
from gridbatch.client.arguments import Duration, FieldNames
from gridbatch.client.background import in_thread
from gridbatch.client.builders.core import TableBuilders
from gridbatch.client.builders.reconciling import ReconcilingBuilders
from gridbatch.client.builders.reshaping import ReshapingBuilders
from gridbatch.client.builders.windows import WindowBuilders
from gridbatch.client.frames import as_pandas, frame_library
from gridbatch.client.jobs import exporting, saving
from gridbatch.client.jobs.preparing import COUNT, Save, Work
from gridbatch.client.jobs.running import (
    describe_plan,
    planned_schema,
    result_batches,
    run,
    temporary_lease,
)
from gridbatch.client.modes import Mode, Upsert
from gridbatch.client.showing.printing import print_records
from gridbatch.connectors.databases.writing import DatabaseOutput
from gridbatch.execution.task import load_schema
from gridbatch.model.errors import UsageError
from gridbatch.model.graph import LAST_STAGE
from gridbatch.model.tables import TableVersion
from gridbatch.plan.steps import Past, Stored
from gridbatch.udf.records import Record, to_records


@dataclass(frozen=True)
class TableDescription:
    name: str | None
    schema: pa.Schema
    index: list[str]
    """Empty for a plain table."""
    order_by: list[str]
    num_chunks: int
    num_records: int
    num_bytes: int
    replicas: int
    version: int
    num_segments: int
    chunk_records: list[int]
    chunk_bytes: list[int]

    @classmethod
    def of(cls, table: TableVersion) -> "TableDescription":
        return cls(
            name=table.name,
            schema=load_schema(table.schema),
            index=list(table.layout.index if table.layout else ()),
            order_by=list(table.layout.order_by if table.layout else ()),
            num_chunks=len(table.chunks),
            num_records=table.num_records,
            num_bytes=table.num_bytes,
            replicas=table.replicas,
            version=table.version,
            num_segments=sum(len(chunk.segments) for chunk in table.chunks),
            chunk_records=[chunk.num_records for chunk in table.chunks],
            chunk_bytes=[chunk.num_bytes for chunk in table.chunks],
        )


async def batches(
    table: TableBuilders, *, with_empty: bool = False
) -> AsyncGenerator[pa.RecordBatch, None]:
    work = Work("batches", query=table._node)
    async with contextlib.aclosing(result_batches(table._session, work)) as result:
        async for _, batch in result:
            if len(batch) or with_empty:
                yield batch


async def describe(table: TableBuilders) -> TableDescription:
    """Return a stored table's schema, index and size."""
    node, session = table._node, table._session
    if isinstance(node, Past):
        async with temporary_lease(session) as lease_id:
            pinned = await session.dfs.pin(node.name, lease_id, node.version, node.at_us)
        return TableDescription.of(pinned)
    if not isinstance(node, Stored):
        raise UsageError("describe: this table is not stored yet. Save or cache it first.")
    if isinstance(node.table, TableVersion):
        return TableDescription.of(node.table)
    async with temporary_lease(session) as lease_id:
        return TableDescription.of(await session.dfs.pin(node.table, lease_id))


class TableActions(WindowBuilders, ReconcilingBuilders, ReshapingBuilders):
    @action
    async def count(self) -> int:
        """Run the job, and return its number of records."""
        finished = await run(self._session, Work("count", query=self._node, end_query=COUNT))
        return finished.outcome.report.stages[LAST_STAGE].records

    @action
    async def schema(self) -> pa.Schema:
        """Return the fields and their types. A job runs only if the types depend on values."""
        schema, is_settled = await planned_schema(self._session, self._node)
        return schema if is_settled else (await _all_batches(self.limit(0), "schema"))[0].schema

    @action
    async def first(self) -> Record | None:
        """Return the first record, or None if there is none."""
        found = [batch for batch in await _all_batches(self.limit(1), "first") if len(batch)]
        return to_records(found[0])[0] if found else None

    @action
    async def show(self, n: int = 10) -> None:
        """Print the first records, in aligned columns."""
        first = self.limit(arguments.count(n, "n", "show", minimum=0))
        print_records(pa.Table.from_batches(await _all_batches(first, "show")))

    @action
    async def collect(self) -> pa.Table:
        """Return all of the records, in order, as a `pyarrow.Table`."""
        return await _collected(self, "collect")

    @action
    async def to_pandas(self) -> Any:
        """Return all of the records as a pandas frame. Integers with nulls stay exact."""
        pandas = frame_library("pandas")
        return await in_thread(as_pandas, await _collected(self, "to_pandas"), pandas)

    @action
    async def to_polars(self) -> Any:
        """Return all of the records as a Polars frame."""
        polars = frame_library("polars")
        return await in_thread(polars.DataFrame, await _collected(self, "to_polars"))

    @action_giving_self
    async def save(
        self,
        name: str,
        *,
        mode: Mode = "create",
        commit_id: str | None = None,
        replicas: int | None = None,
        new_fields: bool = False,
        keep: Duration | None = None,
        label: str | None = None,
    ) -> Self:
        """Store the table under a name, and return it pinned to that version."""
        saved = await saving.save(
            self._session,
            {name: self},
            mode,
            commit_id=commit_id,
            replicas=replicas,
            new_fields=new_fields,
            keep=keep,
            label=label,
        )
        return self._table(Stored(saved[name]))

    @action_giving_self
    async def cache(self) -> Self:
        """Store the table with its layout but no name, while the program refers to it."""
        finished = await run(self._session, Work("cache", [Save(self._node, None)]))
        return self._table(Stored(next(t for t in finished.outcome.tables if t.name is None)))

    @action
    async def write(
        self,
        /,
        path: str | os.PathLike[str],
        *,
        format: Any = None,
        partition_by: FieldNames | None = None,
        mode: str | Upsert = "create",
        on_workers: bool = False,
        **options: Any,
    ) -> None:
        """Export to one file if the path has a known ending, and otherwise to a new folder."""
        options |= {"format": format, "partition_by": partition_by, "mode": mode}
        await exporting.write(self, path, options | {"on_workers": on_workers})

    @action
    async def write_database(
        self, uri: str, table: str | Sequence[str], *, mode: str | Upsert = "create"
    ) -> None:
        """Write to a table of PostgreSQL or SQLite, in one transaction."""
        output = DatabaseOutput(uri, table, mode, exporting.upsert_key(mode))
        await in_thread(output.check)
        await exporting.write_external(self, output, output.write)

    describe = action(describe)

    @action
    async def explain(self) -> str:
        """Return the job's stages as text, with the steps that move data and their reasons."""
        return await describe_plan(self._session, Work("explain", query=self._node))


async def _collected(table: TableBuilders, description: str) -> pa.Table:
    batches = await _all_batches(table, description)
    return pa.Table.from_batches(filter(len, batches), batches[0].schema)


async def _all_batches(table: TableBuilders, description: str) -> list[pa.RecordBatch]:
    work = Work(description, query=table._node)
    async with contextlib.aclosing(result_batches(table._session, work)) as result:
        return [batch async for _, batch in result]
