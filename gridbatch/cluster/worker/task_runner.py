"""Runs programs against local files. Only here is a job's code unpacked."""

import errno
import os
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gridbatch.cluster.machine import peak_memory_bytes
from gridbatch.cluster.orders import Cause, StageSpec, TaskFailed
from gridbatch.cluster.worker.executor_messages import TaskReply, TaskRequest
from gridbatch.execution.output_file import DamagedOutputError, OutputWriter, PartReader
from gridbatch.execution.storing import Compaction
from gridbatch.model.errors import Failure, GridBatchError, JobError, StorageError
from gridbatch.model.tables import Layout
from gridbatch.model.task import SegmentFile, TaskCounters, TaskProgram
from gridbatch.model.warnings import Notices
from gridbatch.storage.errors import DamagedSegmentError
from gridbatch.udf.shipping.packing import activate, unpack

_DISK_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS}


@dataclass
class _Job:
    specs: dict[int, StageSpec] = field(default_factory=dict)
    programs: dict[int, TaskProgram] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)


class _Context:
    """The `TaskContext` of one attempt."""

    def __init__(
        self, request: TaskRequest, job: _Job, stage_state: dict[object, Any], output: OutputWriter
    ) -> None:
        self._request = request
        self._spec = job.specs[request.stage]
        self._output = output
        self.task_index = request.task
        self.program, self.argument = self._spec.program, self._spec.argument
        self.memory_bytes = request.memory_bytes
        self.batch_bytes = self._spec.batch_bytes
        self.scratch_dir = Path(request.scratch_dir)
        self.job_state = job.state
        self.stage_state = stage_state
        self.counters = TaskCounters()
        self.has_remote_readers = self._spec.has_remote_readers
        self.schema: bytes | None = None
        self.saved: tuple[SegmentFile, ...] = ()

    def table_schema(self, table_input: int) -> bytes:
        return self._spec.table_schemas[table_input]

    def table_layout(self, table_input: int) -> Layout | None:
        return self._spec.table_layouts[table_input]

    def segments(self, table_input: int) -> Sequence[SegmentFile]:
        return self._request.segments[table_input]

    def blocks(self, stage_input: int) -> Sequence[Collection[bytes]]:
        return [PartReader(file) for file in self._request.parts[stage_input]]

    def write_block(self, part: int, block: bytes | memoryview) -> None:
        self._output.write(part, block)

    def save_segments(self, schema: bytes, files: Sequence[SegmentFile]) -> None:
        self.schema, self.saved = schema, tuple(files)


class TaskRunner:
    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        self._stage: tuple[object, ...] = ()
        self._stage_state: dict[object, Any] = {}

    def end_job(self, job_id: str) -> None:
        self._jobs.pop(job_id, None)
        if job_id in self._stage[:1]:
            self._stage, self._stage_state = (), {}

    def run(self, request: TaskRequest, on_begin: Callable[[], object]) -> TaskReply:
        job = self._jobs.setdefault(request.job, _Job())
        if request.spec is not None:
            job.specs[request.stage] = request.spec
        spec = job.specs[request.stage]
        inputs = zip(spec.stage_inputs, request.parts, strict=True)
        stage = (request.job, request.stage, [files for each, files in inputs if each.is_shared])
        if stage != self._stage:
            self._stage, self._stage_state = stage, {}
        notices = Notices()
        try:
            if spec.working_dir is not None:
                os.chdir(spec.working_dir)
            if request.stage not in job.programs:
                with notices.collecting():
                    program = unpack(spec.program) if spec.program else Compaction()
                job.programs[request.stage] = program
            elif spec.program:
                activate(spec.program)  # Another job may have brought modules of the same names.
            on_begin()
            began_at = time.monotonic()
            with open(request.output_path, "wb") as file, notices.collecting():
                output = OutputWriter(file, spec.num_parts)
                context = _Context(request, job, self._stage_state, output)
                job.programs[request.stage].run(context)
                digest, part_bytes = output.finish()
            context.counters.warnings = tuple(notices)
        except BaseException as error:  # A function may call sys.exit().
            return _failed(request, spec, error)
        return TaskReply(
            digest,
            part_bytes,
            context.counters,
            context.schema,
            context.saved,
            time.monotonic() - began_at,
            peak_memory_bytes(),
        )


def _failed(request: TaskRequest, spec: StageSpec, error: BaseException) -> TaskReply:
    # Bad input can surface inside a user's function, which then gets the blame.
    for cause in _causes(error):
        failure = Failure.of(cause)
        if isinstance(cause, DamagedSegmentError):
            failed = TaskFailed(request.attempt, Cause.DAMAGED_SEGMENT, failure)
            return TaskReply(failed=failed, damaged_segment=str(cause.path))
        if isinstance(cause, DamagedOutputError):
            failed = TaskFailed(request.attempt, Cause.OUTPUT_LOST, failure, cause.attempts)
            return TaskReply(failed=failed)
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        error = StorageError(f"A worker cannot use {request.scratch_dir}: {error}")
    elif not isinstance(error, GridBatchError):
        error = JobError(
            f"Task {request.task} of stage {request.stage} ({spec.name}) raised:\n"
            + "".join(traceback.format_exception(error))
        )
    kind = Cause.WORKER_FAULT if isinstance(error, StorageError) else Cause.PROGRAM
    return TaskReply(failed=TaskFailed(request.attempt, kind, Failure.of(error)))


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        yield cause
        cause = cause.__cause__ or cause.__context__
