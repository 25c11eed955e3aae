"""Starting an executor's process. This loads little, so one can start ahead of its worker."""

import contextlib
import functools
import os
import signal
import socket
import subprocess
from collections.abc import Iterator

from gridbatch.cluster.children import child_command

_MODULE = "gridbatch.cluster.worker.executor"
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc hands each freed NumPy array back to the kernel, and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(16 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
    "PYTHONIOENCODING": "utf-8:backslashreplace",
}


@contextlib.contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A child inherits this, and so is safe until it has come far enough to ignore the signal."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


class Launched:
    def __init__(self) -> None:
        self.channel, their_channel = socket.socketpair()
        self.lifeline, their_lifeline = socket.socketpair()
        with their_channel, their_lifeline, _ctrl_c_held_back():
            descriptors = (their_channel.fileno(), their_lifeline.fileno())
            self.process = subprocess.Popen(
                child_command(_MODULE, *map(str, descriptors)),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=descriptors,
                env=os.environ | _ENVIRONMENT,
            )

    def discard(self) -> None:
        with self.channel, self.lifeline, self.process:
            self.process.kill()


_ahead: list[tuple[Launched, object]] = []
os.register_at_fork(after_in_child=_ahead.clear)


@functools.cache
def launch_ahead() -> None:
    """Have an executor load its modules while this process loads its own, which happens once."""
    with contextlib.suppress(OSError):  # The first task tries again, and reports it.
        _ahead.append((Launched(), _inheritance()))


def launch() -> Launched:
    with contextlib.suppress(IndexError):
        launched, inheritance = _ahead.pop()
        if inheritance == _inheritance() and launched.process.poll() is None:
            return launched
        launched.discard()
    return Launched()


def discard_unused() -> None:
    with contextlib.suppress(IndexError):
        _ahead.pop()[0].discard()


def _inheritance() -> object:
    """What a program may change for its functions between connecting and its first job."""
    return child_command(_MODULE), dict(os.environ), os.stat(os.curdir).st_ino
