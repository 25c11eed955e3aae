"""Submitting a job, waiting for it, and reading what it made."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from dataclasses import dataclass

import pyarrow as pa

from gridbatch.client.preparing import Work, prepare
from gridbatch.client.progress import ProgressDisplay
from gridbatch.client.session import Session
from gridbatch.client.uploading import upload_inputs
from gridbatch.cluster.views import JobOutcome
from gridbatch.execution.ports import open_block
from gridbatch.model.errors import GridBatchError, JobCancelledError
from gridbatch.model.graph import JobGraph
from gridbatch.model.ids import new_id
from gridbatch.model.reports import JobState
from gridbatch.model.warnings import pass_on
from gridbatch.plan import results
from gridbatch.plan.explain import explain
from gridbatch.udf.shipping.packing import forget, pack

# A cluster that cannot be told within this time notices by itself that the client has gone.
_CLEAN_UP_SECONDS = 10


@dataclass(frozen=True)
class Finished:
    graph: JobGraph
    outcome: JobOutcome
    query_stage: int | None


async def submit(
    session: Session, work: Work, progress: ProgressDisplay, *, is_detached: bool
) -> tuple[JobGraph, int | None]:
    """Return the job's graph and the position of its query's last stage, once it is durable."""
    lease = await session.dfs.open_lease(new_id())
    try:
        prepared = await prepare(session, work, lease.id)
        stages = prepared.plan.graph_stages(
            lambda program: pack(program, by_reference=session.settings.debug)
        )
        graph = JobGraph(
            id=lease.id,
            description=work.description,
            tables=await upload_inputs(
                session, prepared.plan.tables, lease.id, progress.show_steps
            ),
            stages=stages,
            result_stage=prepared.query_stage if work.end_query is results.deliver else None,
            commit_id=work.commit_id,
            client_lease=session.lease_id if work.holds_saved else None,
            is_detached=is_detached,
            batch_bytes=session.settings.batch_bytes,
        )
    except BaseException:
        await clean_up(lease.close())
        raise
    try:
        await session.master.submit(graph)
    except asyncio.CancelledError:
        await clean_up(session.master.cancel(graph.id))
        raise
    finally:
        await lease.detach()  # The master renews it from here on, and releases it.
    return graph, prepared.query_stage


async def wait_for(session: Session, job_id: str, progress: ProgressDisplay) -> JobOutcome:
    on_progress = progress.show_job if session.settings.shows_progress else None
    outcome = await session.master.wait(job_id, on_progress, _print)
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
            graph, query_stage = await submit(session, work, progress, is_detached=False)
            if session.settings.debug:
                for stage in graph.stages:
                    packed.callback(forget, stage.program)
            try:
                outcome = await wait_for(session, graph.id, progress)
            except asyncio.CancelledError:
                await clean_up(session.master.cancel(graph.id))
                raise
        try:
            yield Finished(graph, outcome, query_stage)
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
    async with (
        running(session, work) as finished,
        contextlib.aclosing(session.master.read_result(finished.graph.id)) as blocks,
    ):
        async for chunk, block in blocks:
            yield chunk, open_block(block)[0]


async def describe_plan(session: Session, work: Work) -> str:
    async with temporary_lease(session) as lease_id:
        return explain((await prepare(session, work, lease_id)).plan)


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


def _print(text: str, is_stderr: bool) -> None:
    print(text, end="", file=sys.stderr if is_stderr else sys.stdout, flush=True)
