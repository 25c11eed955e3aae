"""The executor process: runs one task at a time for the worker that started it."""

import contextlib
import faulthandler
import fcntl
import functools
import gc
import importlib
import io
import os
import pkgutil
import select
import signal
import socket
import sys
from typing import cast

from gridbatch.cluster.children import when_pipe_closes
from gridbatch.cluster.machine import (
    collector_paused,
    keep_freed_buffers,
    reset_peak_memory,
    resident_bytes,
)
from gridbatch.cluster.worker.executor_messages import (
    LAST_STACK_SIGNAL,
    LENGTH,
    FromExecutor,
    ToExecutor,
    framed,
)
from gridbatch.model import codec
from gridbatch.model.units import MIB

_GARBAGE_BYTES = 8 * MIB
_PROGRAMS_PACKAGES = ("gridbatch.execution", "gridbatch.plan")


def main() -> None:
    channel_descriptor, lifeline = map(int, sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Whoever gets the Ctrl-C cancels the job.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    _die_with_parent(lifeline)
    cast(io.TextIOWrapper, sys.stdout).reconfigure(line_buffering=True)
    faulthandler.enable()
    faulthandler.register(LAST_STACK_SIGNAL, lifeline, chain=True)  # It needs no GIL.
    # The worker takes the end of this socket for the executor's death, so no child may keep it.
    os.set_inheritable(channel_descriptor, False)
    channel = socket.socket(fileno=channel_descriptor)
    os.register_at_fork(after_in_child=lambda: os.dup2(lifeline, channel_descriptor))
    _serve(channel)


def _die_with_parent(lifeline: int) -> None:
    if sys.platform == "linux":
        # The kernel sends this signal itself, so code that holds the GIL cannot delay it.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    when_pipe_closes(lifeline, lambda: os._exit(1))


def _load_operators_while_idle(channel: socket.socket) -> None:
    """The first program would otherwise have to wait for them."""
    incoming = select.poll()
    incoming.register(channel, select.POLLIN)
    for name in _PROGRAMS_PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if incoming.poll(0):
                return
            importlib.import_module(module.name)


def _serve(channel: socket.socket) -> None:
    announce = functools.partial(channel.sendall, framed(FromExecutor()))
    # These are slow to import, so they wait until the parent's death would be noticed.
    with collector_paused():
        import pyarrow as pa

        from gridbatch.cluster.worker.task_runner import TaskRunner

        pa.set_cpu_count(1)
        announce()
        _load_operators_while_idle(channel)
        gc.freeze()
    keep_freed_buffers()
    runner = TaskRunner()
    collected_at_bytes = resident_bytes(os.getpid())
    incoming = channel.makefile("rb")
    while length := incoming.read(LENGTH.size):
        message = codec.decode(ToExecutor, incoming.read(*LENGTH.unpack(length)))
        if message.run is not None:
            reset_peak_memory()
            reply = runner.run(message.run, announce if message.run.spec else lambda: None)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):  # A function may have closed or replaced it.
                    stream.flush()
            channel.sendall(framed(FromExecutor(reply)))
        if message.ended_job is not None:
            runner.end_job(message.ended_job)
            # A collection takes longer than a small job, so it waits until there is much to gain.
            if resident_bytes(os.getpid()) > collected_at_bytes + _GARBAGE_BYTES:
                gc.collect()
                collected_at_bytes = resident_bytes(os.getpid())
        # Pages that the next task can reuse are kept, unless they might crowd it.
        if message.run is None or resident_bytes(os.getpid()) > message.run.memory_bytes // 2:
            pa.default_memory_pool().release_unused()
