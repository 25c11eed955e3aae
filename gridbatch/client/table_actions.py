"""A table's actions, written once for the async and the blocking interface."""

import contextlib
import os
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from gridbatch.client import saving
from gridbatch.client.background import in_thread
from gridbatch.client.builders import TableBuilders
from gridbatch.client.preparing import Save, Work
from gridbatch.client.running import describe_plan, result_batches, run, temporary_lease
from gridbatch.execution.task import load_schema
from gridbatch.formats.export.exporting import check_export, open_export
from gridbatch.model.errors import UsageError
from gridbatch.model.tables import TableVersion
from gridbatch.plan import results
from gridbatch.plan.nodes import Stored
from gridbatch.udf.records import Record, to_records

AnyTable = TypeVar("AnyTable", bound=TableBuilders)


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


async def count(table: TableBuilders) -> int:
    """Run the job, and return its number of records."""
    finished = await run(table._session, Work("count", query=table._node, end_query=results.count))
    assert finished.query_stage is not None
    return finished.outcome.report.stages[finished.query_stage].records


async def first(table: TableBuilders) -> Record | None:
    """Return the first record, or None if there is none."""
    found = [batch for batch in await _all_batches(table.limit(1), "first") if len(batch)]
    return to_records(found[0])[0] if found else None


async def collect(table: TableBuilders) -> pa.Table:
    """Return all of the records, in order, as a `pyarrow.Table`."""
    batches = await _all_batches(table, "collect")
    return pa.Table.from_batches(filter(len, batches), batches[0].schema)


async def batches(table: TableBuilders) -> AsyncGenerator[pa.RecordBatch, None]:
    work = Work("batches", query=table._node)
    async with contextlib.aclosing(result_batches(table._session, work)) as result:
        async for _, batch in result:
            if len(batch):
                yield batch


async def save(
    table: AnyTable,
    name: str,
    *,
    mode: str = "create",
    commit_id: str | None = None,
    replicas: int | None = None,
) -> AnyTable:
    """Store the table under a name, and return it pinned to that version."""
    saved = await saving.save(table._session, {name: table}, mode, commit_id, replicas)
    return table._table(Stored(saved[name]))


async def cache(table: AnyTable) -> AnyTable:
    """Store the table with its layout but no name, until this client leaves."""
    finished = await run(table._session, Work("cache", [Save(table._node, None)]))
    return table._table(Stored(next(t for t in finished.outcome.tables if t.name is None)))


async def write(
    table: TableBuilders, /, path: str | os.PathLike[str], *, format: Any = None, **options: Any
) -> None:
    """Export to one file if the path has a known ending, and otherwise to a new folder."""
    await in_thread(check_export, path, format, **options)
    work = Work(f"write {os.fspath(path)}", query=table._node)
    export, current_chunk = None, None
    try:
        async with contextlib.aclosing(result_batches(table._session, work)) as result:
            async for chunk, batch in result:
                export = export or open_export(path, batch.schema, format=format, **options)
                if chunk != current_chunk:
                    current_chunk = chunk
                    await in_thread(export.start_chunk)
                await in_thread(export.write, batch)
        assert export is not None
        await in_thread(export.commit)
    except BaseException:
        if export is not None:
            await in_thread(export.abort)
        raise


async def describe(table: TableBuilders) -> TableDescription:
    """Return a stored table's schema, index and size."""
    node, session = table._node, table._session
    if not isinstance(node, Stored):
        raise UsageError("describe: this table is not stored yet. Save or cache it first.")
    if isinstance(node.table, TableVersion):
        return TableDescription.of(node.table)
    async with temporary_lease(session) as lease_id:
        return TableDescription.of(await session.dfs.pin(node.table, lease_id))


async def explain(table: TableBuilders) -> str:
    """Return the job's stages as text, with the steps that move data and their reasons."""
    return await describe_plan(table._session, Work("explain", query=table._node))


async def _all_batches(table: TableBuilders, description: str) -> list[pa.RecordBatch]:
    work = Work(description, query=table._node)
    async with contextlib.aclosing(result_batches(table._session, work)) as result:
        return [batch async for _, batch in result]
