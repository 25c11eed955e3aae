"""One attempt on a worker: make its inputs local, run it, and store what it saved."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from gridbatch.cluster.background import gather_all
from gridbatch.cluster.orders import (
    Cause,
    Outputs,
    RunTask,
    StageSpec,
    TaskDone,
    TaskFailed,
    attempt_name,
)
from gridbatch.cluster.worker.executor_messages import TaskReply, TaskRequest
from gridbatch.cluster.worker.executor_pool import Executors
from gridbatch.cluster.worker.job_files import AttemptError, JobFiles
from gridbatch.cluster.worker.outbox import Outbox
from gridbatch.execution.output_file import PartFile
from gridbatch.model.errors import (
    DataLossError,
    Failure,
    GridBatchError,
    StorageError,
    VersionError,
)
from gridbatch.model.tables import SaveMode, Segment
from gridbatch.model.task import SegmentFile
from gridbatch.model.values import value
from gridbatch.model.version import PYTHON_VERSION, VERSION
from gridbatch.storage.datanode.server import DataNode

T = TypeVar("T")
log = logging.getLogger(__name__)

_QUIET_SECONDS = 0.1
"""A task that is over sooner is not worth telling the master that it began."""
_SEGMENTS_AT_ONCE = 4


@value
class Facilities:
    address: str
    datanode: DataNode
    executors: Executors
    outbox: Outbox
    slot_memory_bytes: int


class Attempt:
    def __init__(
        self,
        order: RunTask,
        spec: StageSpec,
        outputs: Sequence[Outputs],
        files: JobFiles,
        facilities: Facilities,
    ) -> None:
        self._order = order
        self._spec = spec
        self._outputs = outputs
        self._files = files
        self._facilities = facilities
        self._segment_turns = asyncio.Semaphore(_SEGMENTS_AT_ONCE)
        self._bulk_bytes = 0
        self._summary_bytes = 0
        self._fetches_nothing = all(
            facilities.datanode.has_at_hand(each) for read in order.chunks for each in read.segments
        ) and all(address == facilities.address for each in outputs for address in each.addresses)

    async def run(self) -> None:
        """Tell the master how it ended."""
        order, outbox = self._order, self._facilities.outbox
        name = attempt_name(order.job, order.stage, order.task, order.attempt)
        log.debug("%s started", name)
        try:
            async with self._files.scratch_dir(order.attempt) as self._scratch_dir:
                outbox.done(await self._run())
            log.debug("%s succeeded", name)
            return
        except AttemptError as ended:
            cause, failure, lost = ended.cause, Failure.of(ended.error), ended.lost_attempts
        except Exception as error:
            if isinstance(error, OSError):
                error = StorageError(str(error))
            elif not isinstance(error, GridBatchError):
                log.exception("%s broke", name)
            message = f"On the worker at {self._facilities.address}: {Failure.of(error).message}"
            cause, failure, lost = Cause.WORKER_FAULT, Failure(Failure.of(error).kind, message), ()
        log.info("%s failed: %r", name, failure.message)
        outbox.failed(TaskFailed(order.attempt, cause, failure, lost))

    async def _run(self) -> TaskDone:
        order = self._order
        self._check_versions()
        self._facilities.executors.start()
        started_at = time.monotonic()
        segments = await self._for_inputs(map(self._local_chunk, range(len(order.chunks))))
        parts = await self._for_inputs(map(self._local_parts, range(len(order.parts))))
        fetch_seconds = time.monotonic() - started_at
        reply = await self._compute(tuple(segments), tuple(parts))
        computed_at = time.monotonic()
        if reply.saved:
            self._facilities.outbox.storing(order.attempt)
        stored = await gather_all(map(self._store, reply.saved))
        return TaskDone(
            order.attempt,
            reply.digest,
            fetch_seconds + reply.seconds + time.monotonic() - computed_at,
            reply.part_bytes,
            reply.counters,
            self._bulk_bytes,
            self._summary_bytes,
            reply.peak_memory_bytes,
            reply.schema,
            tuple(stored),
        )

    def _check_versions(self) -> None:
        spec = self._spec
        theirs = (spec.python_version, spec.gridbatch_version)
        if spec.program and theirs != (PYTHON_VERSION, VERSION):
            error = VersionError(
                f"The client has Python {spec.python_version} and gridbatch"
                f" {spec.gridbatch_version}, but the worker at {self._facilities.address} has"
                f" Python {PYTHON_VERSION} and gridbatch {VERSION}. They must be the same."
            )
            raise AttemptError(Cause.PROGRAM, error)

    async def _for_inputs(self, steps: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Side by side only if some will wait, since an asyncio task costs more than the step."""
        return [await step for step in steps] if self._fetches_nothing else await gather_all(steps)

    async def _local_chunk(self, table_input: int) -> tuple[SegmentFile, ...]:
        read, name = self._order.chunks[table_input], self._spec.table_names[table_input]
        try:
            return tuple(await self._for_inputs(map(self._local_segment, read.segments)))
        except DataLossError as error:
            table = "an unnamed table" if name is None else f"table {name!r}"
            named = DataLossError(f"Chunk {read.chunk} of {table} cannot be read. {error}")
            raise AttemptError(Cause.NO_REPLICA, named) from error

    async def _local_segment(self, segment: Segment) -> SegmentFile:
        async with self._segment_turns:
            file, num_fetched = await self._files.segment(segment)
        self._bulk_bytes += num_fetched
        return file

    async def _local_parts(self, stage_input: int) -> tuple[PartFile, ...]:
        source = self._spec.stage_inputs[stage_input]
        files, num_fetched = await self._files.parts(
            self._outputs[stage_input],
            self._order.parts[stage_input].part,
            None if source.is_shared else self._scratch_dir,
        )
        if source.is_bulk:
            self._bulk_bytes += num_fetched
        else:
            self._summary_bytes += num_fetched
        return files

    async def _compute(
        self, segments: tuple[tuple[SegmentFile, ...], ...], parts: tuple[tuple[PartFile, ...], ...]
    ) -> TaskReply:
        order, facilities = self._order, self._facilities
        request = TaskRequest(
            order.attempt,
            order.job,
            order.stage,
            order.task,
            self._spec,
            segments,
            parts,
            facilities.slot_memory_bytes,
            str(self._scratch_dir),
            str(self._files.output_path(order.attempt)),
        )
        loop = asyncio.get_running_loop()
        timers: list[asyncio.TimerHandle] = []

        def on_begin() -> None:
            timers.append(loop.call_later(_QUIET_SECONDS, facilities.outbox.began, order.attempt))

        try:
            reply = await facilities.executors.run(request, on_begin)
        finally:
            for timer in timers:
                timer.cancel()
        if failed := reply.failed:
            self._files.forget(reply.damaged_segment, failed.lost_attempts)
            if reply.damaged_segment is not None:
                await facilities.datanode.report_damaged(Path(reply.damaged_segment))
            raise AttemptError(failed.cause, failed.failure.to_error(), failed.lost_attempts)
        return reply

    async def _store(self, file: SegmentFile) -> Segment:
        order, target = self._order, self._spec.target
        assert target is not None
        chunk = order.chunks[0].chunk if target.mode is SaveMode.COMPACT else order.task
        async with self._segment_turns:
            return await self._facilities.datanode.store(file, order.job, target, chunk or 0)
