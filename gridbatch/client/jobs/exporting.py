"""Running a job whose records leave the cluster: for files, or for another system's table."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from gridbatch.client.arguments import flag, optional_field_names
from gridbatch.client.background import consumed_in_thread, in_thread
from gridbatch.client.builders.core import TableBuilders
from gridbatch.client.jobs.preparing import DELIVER_CHUNKS, Work
from gridbatch.client.jobs.running import result_batches
from gridbatch.client.modes import Upsert
from gridbatch.connectors.external import ExternalOutput
from gridbatch.connectors.lakes.iceberg_writing import IcebergOutput
from gridbatch.connectors.opening import output_named
from gridbatch.formats.export.destinations import Destination, SharedDestination
from gridbatch.formats.export.exporting import (
    Export,
    ExportPlan,
    not_a_folder,
    plan_export,
    writing,
)
from gridbatch.formats.export.on_workers import publish
from gridbatch.model.errors import UsageError
from gridbatch.plan.logical.results import WriteFiles
from gridbatch.plan.steps import Verb


def upsert_key(mode: Any) -> Sequence[str] | None:
    """None unless `mode` is an upsert, which is then one that a database can take."""
    if mode == "upsert":
        return ()
    if not isinstance(mode, Upsert):
        return None
    if mode.latest_by or mode.delete_when is not None:
        raise UsageError("latest_by= and delete_when= are for stored tables, not for a database.")
    return mode.on


def checked_target(
    path: Any,
    *,
    format: Any = None,
    partition_by: Any = None,
    mode: Any = "create",
    on_workers: Any = False,
    **options: Any,
) -> ExternalOutput | tuple[ExportPlan, Destination]:
    """Raise now whatever can be known before the job runs. It takes the arguments of `write`."""
    keys = optional_field_names(partition_by, "partition_by", "write")
    if flag(on_workers, "on_workers", "write"):
        options["on_workers"] = True
    if output := output_named(path, format, mode, keys, upsert_key(mode)):
        for name in options:
            raise UsageError(f"{name}= is for files, not for a table of another system.")
        output.check()
        return output
    options.pop("on_workers", None)
    plan, destination = plan_export(path, format, options, keys, mode)
    if on_workers and not plan.is_folder:
        raise not_a_folder("on_workers=True", plan.path)
    return plan, destination


async def write(table: TableBuilders, path: Any, arguments: dict[str, Any]) -> None:
    target = await in_thread(functools.partial(checked_target, path, **arguments))
    if isinstance(target, ExternalOutput):
        return await write_external(table, target, target.write)
    plan, destination = target
    if plan.partition_by:
        table = table.sort(plan.partition_by)  # Then one file is open at a time, and few are made.
    if arguments["on_workers"]:
        assert isinstance(destination, SharedDestination)
        await _write_on_workers(table, plan, destination)
    else:
        await _write_in_client(table, plan, destination)


async def write_iceberg_files(table: TableBuilders, target: Any, mode: str) -> IcebergOutput:
    """The commit is left to the user's own thread, which some catalogs need."""
    output = IcebergOutput(target, mode)
    await in_thread(output.check)
    await write_external(table, output, output.write_files)
    return output


async def write_external(
    table: TableBuilders,
    output: ExternalOutput,
    write: Callable[[pa.Schema, Iterator[pa.RecordBatch]], None],
) -> None:
    work = Work(f"write {output.description}", query=table._node)
    async with contextlib.aclosing(result_batches(table._session, work)) as result:
        _, first = await anext(result)

        def write_all(others: Iterator[tuple[int, pa.RecordBatch]]) -> None:
            def batches() -> Iterator[pa.RecordBatch]:
                yield first
                yield from (batch for _, batch in others)

            write(first.schema, batches())

        await consumed_in_thread(result, write_all, output.interrupt)


async def _write_in_client(
    table: TableBuilders, plan: ExportPlan, destination: Destination
) -> None:
    work = Work(f"write {plan.path}", query=table._node, end_query=DELIVER_CHUNKS)
    export, current_chunk = None, None
    try:
        async with contextlib.aclosing(result_batches(table._session, work)) as result:
            async for chunk, batch in result:
                export = export or Export(plan, destination, batch.schema)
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


async def _write_on_workers(
    table: TableBuilders, plan: ExportPlan, destination: SharedDestination
) -> None:
    try:
        with writing(plan.path):
            new_attempt = await in_thread(destination.share)
        end = Verb(WriteFiles, (plan, new_attempt), open_inputs=0)
        work = Work(f"write {plan.path}", query=table._node, end_query=end)
        async with contextlib.aclosing(result_batches(table._session, work)) as result:
            reports = [report async for _, report in result]
        await in_thread(publish, plan, destination, reports)
    except BaseException:
        with contextlib.suppress(OSError):
            await in_thread(destination.discard)
        raise
