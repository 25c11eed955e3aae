"""All that a worker holds between joining the master and losing it."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from gridbatch.cluster.background import Background, cancel_all
from gridbatch.cluster.orders import Orders, Outputs, Printed, RunTask, StageSpec
from gridbatch.cluster.protocol import PRINTED_CHARACTERS_PER_JOB
from gridbatch.cluster.worker.attempt import Attempt, Facilities
from gridbatch.cluster.worker.job_files import JobFiles, Peers, remove_folder
from gridbatch.cluster.worker.transfer import FetchPart
from gridbatch.execution.output_file import PartFile


@dataclass
class _Job:
    files: JobFiles
    specs: dict[int, StageSpec] = field(default_factory=dict)
    outputs: dict[tuple[int, int], Outputs] = field(default_factory=dict)
    """The last that was told, by stage and input."""
    attempts: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    printed_characters: int = 0


class Incarnation:
    def __init__(self, folder: Path, peers: Peers, facilities: Facilities) -> None:
        self._folder = folder
        self._peers = peers
        self._facilities = facilities
        self._jobs: dict[str, _Job] = {}
        self._closing_jobs: dict[str, _Job] = {}
        self._background = Background()

    def obey(self, orders: Orders) -> None:
        for order in orders.runs:
            self._start(order)
        for number in orders.cancels:
            for job in self._jobs.values():
                if number in job.attempts:
                    self._background.spawn(self._discard(job, number))
        for job_id in orders.ended_jobs:
            if job_id in self._jobs:
                self._closing_jobs[job_id] = self._jobs.pop(job_id)
                self._background.spawn(self._end_job(job_id))

    def has_files_of(self, ended_job: str) -> bool:
        return ended_job in self._jobs or bool(self._closing_jobs)

    def pass_on(self, printed: Printed) -> None:
        job = self._jobs.get(printed.job)
        if job is not None and job.printed_characters <= PRINTED_CHARACTERS_PER_JOB:
            job.printed_characters += len(printed.text)
            self._facilities.outbox.printed(printed)

    def files_for(self, request: FetchPart) -> list[PartFile] | None:
        job = self._jobs.get(request.job)
        if job is None or request.epoch != self._peers.epoch:
            return None
        return [PartFile(a, str(job.files.output_path(a)), request.part) for a in request.attempts]

    async def close(self) -> None:
        self._closing_jobs |= self._jobs
        self._jobs = {}
        await self._background.close()
        for job_id in list(self._closing_jobs):
            await self._end_job(job_id)

    def _start(self, order: RunTask) -> None:
        if order.job not in self._jobs:
            self._jobs[order.job] = _Job(JobFiles(order.job, self._folder / order.job, self._peers))
        job = self._jobs[order.job]
        if order.spec is not None:
            job.specs[order.stage] = order.spec
        for position, read in enumerate(order.parts):
            if read.outputs is not None:
                job.outputs[order.stage, position] = read.outputs
        outputs = [job.outputs[order.stage, position] for position in range(len(order.parts))]
        attempt = Attempt(order, job.specs[order.stage], outputs, job.files, self._facilities)
        job.attempts[order.attempt] = self._background.spawn(attempt.run())

    async def _discard(self, job: _Job, number: int) -> None:
        await cancel_all([job.attempts[number]])
        await asyncio.to_thread(job.files.output_path(number).unlink, missing_ok=True)

    async def _end_job(self, job_id: str) -> None:
        job = self._closing_jobs[job_id]
        await cancel_all(job.attempts.values())
        await job.files.close()
        self._facilities.executors.end_job(job_id)
        await remove_folder(job.files.folder)
        del self._closing_jobs[job_id]
