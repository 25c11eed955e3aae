"""A worker's handle on one executor process."""

import asyncio
import codecs
import contextlib
import dataclasses
import os
import signal
import socket
import subprocess
from collections.abc import Callable
from typing import IO

from gridbatch.cluster.machine import resident_bytes
from gridbatch.cluster.orders import Cause, Printed, StageSpec, TaskFailed
from gridbatch.cluster.worker.executor_launch import launch
from gridbatch.cluster.worker.executor_messages import (
    LAST_STACK_SIGNAL,
    LENGTH,
    FromExecutor,
    TaskReply,
    TaskRequest,
    ToExecutor,
    framed,
)
from gridbatch.model import codec
from gridbatch.model.errors import Failure, JobError
from gridbatch.model.tracebacks import describe_dumped_stack
from gridbatch.model.units import MIB

_LAST_WORDS_CHARACTERS = 2000
_EXIT_SECONDS = 1.0
_STACK_SECONDS = 5.0


class _PrintPipe:
    def __init__(self, pipe: IO[bytes], on_text: Callable[[str], None]) -> None:
        self._pipe = pipe
        self._on_text = on_text
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._loop = asyncio.get_running_loop()
        os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(pipe.fileno(), self.drain)

    def drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._pipe.fileno(), MIB):
                self._on_text(self._decoder.decode(data))
            else:
                self._loop.remove_reader(self._pipe.fileno())

    def close(self) -> None:
        self.drain()
        self._loop.remove_reader(self._pipe.fileno())
        self._pipe.close()


class ExecutorProcess:
    def __init__(self, on_print: Callable[[Printed], None]) -> None:
        self._on_print = on_print
        self._job: str | None = None
        self._last_words = ""
        self._known_stages: dict[str, set[int]] = {}
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self.is_stopped = False
        self.has_loaded = False
        launched = launch()
        self._process = launched.process
        self._socket, self._lifeline = launched.channel, launched.lifeline
        assert self._process.stdout and self._process.stderr
        self._pipes = (
            _PrintPipe(self._process.stdout, lambda text: self._printed(text, is_stderr=False)),
            _PrintPipe(self._process.stderr, lambda text: self._printed(text, is_stderr=True)),
        )

    @property
    def resident_bytes(self) -> int:
        return resident_bytes(self._process.pid) if self.is_alive else 0

    @property
    def is_alive(self) -> bool:
        return not self.is_stopped and self._process.poll() is None

    async def until_loaded(self) -> None:
        """Return also if it dies first. Its first task then reports how."""
        self._streams = await asyncio.open_connection(sock=self._socket)
        with contextlib.suppress(EOFError, OSError):
            await self._receive()
            self.has_loaded = True

    async def run(self, request: TaskRequest, on_begin: Callable[[], object]) -> TaskReply:
        """Cancelling this kills the process."""
        self._job, spec = request.job, request.spec
        assert spec is not None
        if self.has_loaded:
            self._last_words = ""
        known = self._known_stages.setdefault(request.job, set())
        if request.stage in known:
            request = dataclasses.replace(request, spec=None)
            on_begin()  # It has the program loaded.
        known.add(request.stage)
        assert self._streams
        try:
            if not self.has_loaded:
                raise EOFError
            self._streams[1].write(framed(ToExecutor(run=request)))
            async with asyncio.timeout(spec.timeout_seconds):
                while (reply := (await self._receive()).reply) is None:
                    on_begin()
        except TimeoutError:
            try:
                failure = await self._overrun(request, spec)
            finally:
                await self.stop()
            return TaskReply(failed=TaskFailed(request.attempt, Cause.PROGRAM, failure))
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._process.wait, _EXIT_SECONDS)
            await self.stop()
            return TaskReply(failed=TaskFailed(request.attempt, Cause.EXECUTOR_DIED, self._death()))
        except asyncio.CancelledError:
            await self.stop()
            raise
        for pipe in self._pipes:
            pipe.drain()
        return reply

    def end_job(self, job_id: str) -> None:
        if self._known_stages.pop(job_id, None) and self._streams and self.is_alive:
            writer = self._streams[1]
            if not writer.is_closing():
                writer.write(framed(ToExecutor(ended_job=job_id)))

    async def stop(self) -> None:
        if not self.is_stopped:
            self.is_stopped = True
            self._process.kill()
            for pipe in self._pipes:
                pipe.close()
            self._lifeline.close()
            if self._streams:
                self._streams[1].transport.abort()
            else:
                self._socket.close()
        if self._process.returncode is None:
            await asyncio.to_thread(self._process.wait)

    async def _receive(self) -> FromExecutor:
        assert self._streams
        reader = self._streams[0]
        (length,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
        return codec.decode(FromExecutor, await reader.readexactly(length))

    def _printed(self, text: str, *, is_stderr: bool) -> None:
        if is_stderr:
            self._last_words = (self._last_words + text)[-_LAST_WORDS_CHARACTERS:]
        if self._job is not None:
            self._on_print(Printed(self._job, text, is_stderr))

    async def _overrun(self, request: TaskRequest, spec: StageSpec) -> Failure:
        self._process.send_signal(LAST_STACK_SIGNAL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, _STACK_SECONDS)
        dump = b""
        with contextlib.suppress(OSError):  # It is frozen, or a function has taken the signal.
            dump = self._lifeline.recv(MIB, socket.MSG_DONTWAIT)
        error = JobError(
            f"Task {request.task} of stage {request.stage} ({spec.name}) ran for longer than the"
            f" task_timeout of {spec.timeout_seconds:g} s, and was stopped."
            f"\n{describe_dumped_stack(dump)}".rstrip()
        )
        return Failure.of(error)

    def _death(self) -> Failure:
        status = self._process.returncode
        how = f"exited with status {status}"
        if status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        if status == -signal.SIGKILL:
            how += ", as happens when a machine runs out of memory"
        last_words = f" It last wrote:\n{self._last_words}" if self._last_words else ""
        return Failure.of(JobError(f"Its executor {how}.{last_words}"))
