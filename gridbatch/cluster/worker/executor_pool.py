"""A worker's slots: executor processes or, for debugging, one thread of the worker's own."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable
from typing import Protocol

from gridbatch.cluster.background import Background
from gridbatch.cluster.orders import Printed
from gridbatch.cluster.worker.executor_messages import TaskReply, TaskRequest
from gridbatch.cluster.worker.executor_process import ExecutorProcess


class Executors(Protocol):
    async def run(self, request: TaskRequest, on_begin: Callable[[], object]) -> TaskReply:
        """Wait for a slot, and run the task in it."""

    def start(self) -> None:
        """Get ready to run tasks, without waiting."""

    def end_job(self, job_id: str) -> None: ...

    def resident_bytes(self) -> int:
        """The memory in use outside the worker's own process."""

    async def close(self) -> None: ...


class ProcessPool:
    def __init__(self, slots: int, on_print: Callable[[Printed], None]) -> None:
        self._slots = slots
        self._on_print = on_print
        self._free = asyncio.Semaphore(slots)
        self._processes: set[ExecutorProcess] = set()
        self._idle: asyncio.LifoQueue[ExecutorProcess] = asyncio.LifoQueue()
        """The one used last is used next. No task waits for one that is loading, if any is free."""
        self._loading = Background()

    def start(self) -> None:
        while len(self._processes) < self._slots:
            process = ExecutorProcess(self._on_print)
            self._processes.add(process)
            self._loading.spawn(self._offer_once_loaded(process))

    async def run(self, request: TaskRequest, on_begin: Callable[[], object]) -> TaskReply:
        async with self._free:
            while True:
                self.start()
                process = await self._idle.get()
                if process.is_alive or not process.has_loaded:
                    break
                self._processes.remove(process)
                await process.stop()
            try:
                return await process.run(request, on_begin)
            finally:
                if process.is_stopped:
                    self._processes.remove(process)
                else:
                    self._idle.put_nowait(process)

    def end_job(self, job_id: str) -> None:
        for process in self._processes:
            process.end_job(job_id)

    def resident_bytes(self) -> int:
        return sum(process.resident_bytes for process in self._processes)

    async def close(self) -> None:
        await self._loading.close()
        await asyncio.gather(*(process.stop() for process in self._processes))

    async def _offer_once_loaded(self, process: ExecutorProcess) -> None:
        await process.until_loaded()
        self._idle.put_nowait(process)


class DebugThread:
    """Leaves standard input and output alone, so that `breakpoint()` works.

    A thread cannot be killed: a cancelled task runs on, and the next one waits for it.
    """

    def __init__(self) -> None:
        from gridbatch.cluster.worker.task_runner import TaskRunner  # Loads pyarrow.

        self._runner = TaskRunner()
        self._turn = threading.Lock()

    def start(self) -> None:
        """A thread starts at once, so none is made ahead."""

    async def run(self, request: TaskRequest, on_begin: Callable[[], object]) -> TaskReply:
        loop = asyncio.get_running_loop()
        reply: concurrent.futures.Future[TaskReply] = concurrent.futures.Future()

        def begin() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(on_begin)

        def work() -> None:
            with self._turn:
                if reply.set_running_or_notify_cancel():
                    reply.set_result(self._runner.run(request, begin))

        threading.Thread(target=work, name="gridbatch-debug", daemon=True).start()
        return await asyncio.wrap_future(reply)

    def end_job(self, job_id: str) -> None:
        self._runner.end_job(job_id)

    def resident_bytes(self) -> int:
        return 0

    async def close(self) -> None:
        """A daemon thread ends with the process."""
