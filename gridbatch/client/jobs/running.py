"""Submitting a job, waiting for it, and reading what it made."""

import asyncio
import contextlib
import shutil
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from functools import partial
from pathlib import Path

import pyarrow as pa

from gridbatch.client.jobs.preparing import Work, prepare
from gridbatch.client.jobs.uploading import upload_inputs
from gridbatch.client.session import Session
from gridbatch.client.showing.progress import ProgressDisplay
from gridbatch.cluster.views import JobOutcome
from gridbatch.columns.blocks import decode_block
from gridbatch.model.errors import GridBatchError, JobCancelledError
from gridbatch.model.graph import LAST_STAGE, JobGraph
from gridbatch.model.ids import new_id
from gridbatch.model.reports import JobState
from gridbatch.model.values import value
from gridbatch.model.warnings import pass_on
from gridbatch.plan.binding import bind
from gridbatch.plan.explain import explain
from gridbatch.plan.rounds import plan_round, sketch
from gridbatch.plan.rules import RULES
from gridbatch.plan.steps import Lazy
from gridbatch.udf.shipping.packing import forget, pack

# A cluster that cannot be told within this time notices by itself that the client has gone.
_CLEAN_UP_SECONDS = 10


@value
class Finished:
    graph: JobGraph
    outcome: JobOutcome


async def submit(
    session: Session, work: Work, progress: ProgressDisplay, *, is_detached: bool
) -> JobGraph:
    """Return the job's graph, once it is durable."""
    lease = await session.dfs.open_lease(new_id())
    try:
        prepared = await prepare(session, work, lease.id, _job_dir(session, lease.id))
        await upload_inputs(session, prepared, RULES, lease.id, progress.show_steps)
        packed = partial(pack, by_reference=session.settings.debug)
        stages = plan_round(prepared.recipe(), RULES, session.local_slots).graph_stages(packed)
        graph = JobGraph(
            id=lease.id,
            description=work.described_with(prepared.inputs.names()),
            tables=tuple(prepared.inputs.tables),
            stages=stages,
            result_stage=LAST_STAGE if work.has_result else None,
            commit_id=work.commit_id,
            client_lease=session.lease_id if work.holds_saved else None,
            is_detached=is_detached,
            batch_bytes=session.settings.batch_bytes,
            replanning=prepared.replanning(session, RULES, packed),
            task_timeout_seconds=session.settings.task_timeout_seconds,
            working_dir=session.working_dir,
            only_reads=not (work.saves or prepared.inputs.rejects or work.query is None),
        )
    except BaseException:
        _remove_job_dir(session, lease.id)
        await clean_up(lease.close())
        raise
    try:
        await session.master.submit(graph)
    except asyncio.CancelledError:
        await clean_up(session.master.cancel(graph.id))
        raise
    finally:
        await lease.detach()  # The master renews it from here on, and releases it.
    return graph


async def wait_for(session: Session, job_id: str, progress: ProgressDisplay) -> JobOutcome:
    on_progress = progress.show_job if session.settings.shows_progress else None
    outcome = await session.master.wait(job_id, on_progress, _print)
    session.holdings.adopt(outcome.tables)
    report = session.last_job = outcome.report
    pass_on(report.warnings)
    if report.state is JobState.SUCCEEDED:
        return outcome
    if report.failure is None:
        raise JobCancelledError(f"Job {job_id} was cancelled.")
    raise report.failure.to_error()


@contextlib.asynccontextmanager
async def running(session: Session, work: Work) -> AsyncIterator[Finished]:
    """Run a job to its end, and keep its result until the block is left."""
    with contextlib.ExitStack() as packed:
        with ProgressDisplay(session.settings.shows_progress) as progress:
            graph = await submit(session, work, progress, is_detached=False)
            packed.callback(_remove_job_dir, session, graph.id)
            if session.settings.debug:
                for stage in graph.stages:
                    packed.callback(forget, stage.program)
                if graph.replanning:
                    packed.callback(forget, graph.replanning.program)
            try:
                outcome = await wait_for(session, graph.id, progress)
            except asyncio.CancelledError:
                await clean_up(session.master.cancel(graph.id))
                raise
        try:
            yield Finished(graph, outcome)
        finally:
            if graph.result_stage is not None:
                await clean_up(session.master.release(graph.id))


async def run(session: Session, work: Work) -> Finished:
    async with running(session, work) as finished:
        return finished


async def result_batches(
    session: Session, work: Work
) -> AsyncGenerator[tuple[int, pa.RecordBatch], None]:
    """Give each batch with its chunk's number. Every chunk has one at least, for the schema."""
    shares_disk = session.settings.address is None and not session.settings.link_bytes_per_second
    async with (
        running(session, work) as finished,
        contextlib.aclosing(
            session.master.read_result(finished.graph.id, shares_disk=shares_disk)
        ) as blocks,
    ):
        async for chunk, block in blocks:
            yield chunk, decode_block(block)


async def describe_plan(session: Session, work: Work) -> str:
    async with temporary_lease(session) as lease_id:
        return explain(sketch((await prepare(session, work, lease_id)).recipe(), RULES))


async def planned_schema(session: Session, table: Lazy) -> tuple[pa.Schema, bool]:
    """Return what is known of a table's schema without a job, and whether that is all of it."""
    async with temporary_lease(session) as lease_id:
        recipe = (await prepare(session, Work("schema", query=table), lease_id)).recipe()
    binding = bind(recipe, sketches=True)
    (result,) = recipe.entries[recipe.ends[-1]].inputs
    schema = binding.nodes[result].schema if result in binding.nodes else pa.schema([])
    return schema, result not in binding.waiting


@contextlib.asynccontextmanager
async def temporary_lease(session: Session) -> AsyncIterator[str]:
    lease = await session.dfs.open_lease()
    try:
        yield lease.id
    finally:
        await clean_up(lease.close())


async def clean_up(request: Awaitable[object]) -> None:
    """Make a request whose failure must not hide the error that led to it."""
    with contextlib.suppress(GridBatchError, TimeoutError):
        await asyncio.wait_for(request, _CLEAN_UP_SECONDS)


def _job_dir(session: Session, job_id: str) -> Path:
    """For what the client fetches for one job. That of a detached job goes with the session."""
    return session.scratch_dir / f"job-{job_id}"


def _remove_job_dir(session: Session, job_id: str) -> None:
    shutil.rmtree(_job_dir(session, job_id), ignore_errors=True)


def _print(text: str, is_stderr: bool) -> None:
    print(text, end="", file=sys.stderr if is_stderr else sys.stdout, flush=True)
