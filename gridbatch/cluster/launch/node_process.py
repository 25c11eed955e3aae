"""A node in a child process: the parent's handle on it, and the child's entry point.

They share a socket. The parent sends one `_Orders` and the child answers with one `_Outcome`, each
as a frame, so the token is in no command line. The child stops when the socket closes.
"""

import asyncio
import contextlib
import dataclasses
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gridbatch.cluster.children import child_command, when_pipe_closes
from gridbatch.cluster.launch.node_options import NodeOptions, Role
from gridbatch.model import codec
from gridbatch.model.errors import Failure, GridBatchError
from gridbatch.net.credentials import Credentials, TlsFiles
from gridbatch.net.frames import FrameParser, frame_start

STOP_SECONDS = 10.0

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Orders:
    options: NodeOptions
    token: str
    tls_paths: tuple[str, ...]
    log_level: int


@dataclass(frozen=True)
class _Outcome:
    address: str = ""
    failure: Failure | None = None


class NodeProcess:
    """One node of a `LocalCluster`. It keeps its address and data directory when restarted."""

    def __init__(
        self, options: NodeOptions, credentials: Credentials, environment: dict[str, str]
    ) -> None:
        """Spawn the child, which loads its code and then waits for `start`."""
        self.options = options
        self._credentials = credentials
        self._environment = environment
        self._spawn()

    @property
    def role(self) -> Role:
        return self.options.role

    @property
    def address(self) -> str:
        return self.options.listen

    @property
    def data_dir(self) -> Path:
        return Path(self.options.data_dir)

    @property
    def pid(self) -> int:
        return self.process.pid

    async def start(self, **changes: object) -> None:
        """Return once the node has joined. `changes` replace fields of its options."""
        self.options = dataclasses.replace(self.options, **changes)  # type: ignore[arg-type]
        tls = self._credentials.tls
        tls_paths = tuple(map(str, dataclasses.astuple(tls))) if tls else ()
        orders = _Orders(self.options, self._credentials.token, tls_paths, log.getEffectiveLevel())
        outcome = None
        with contextlib.suppress(ConnectionError):
            _send(self._control, orders)
            outcome = await _receive(self._control, _Outcome)
        if outcome is None:
            status = await asyncio.to_thread(self.process.wait)
            raise GridBatchError(f"The {self.role} exited with status {status} as it started.")
        if outcome.failure:
            raise outcome.failure.to_error()
        self.options = dataclasses.replace(self.options, listen=outcome.address)

    async def kill(self) -> None:
        """End the node as a crash would."""
        self.process.kill()
        await self.stop()

    async def stop(self) -> None:
        """End the node cleanly, even a frozen one."""
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        try:
            await asyncio.to_thread(self._reap)
        finally:
            self._control.close()

    async def restart(self, **changes: object) -> None:
        """Kill the node if it runs, and start it again. That waits for the nodes that it needs."""
        await self.kill()
        self._spawn()
        await self.start(**changes)

    def freeze(self) -> None:
        """Suspend the node and its executors, and return once the node has stopped."""
        os.killpg(self.pid, signal.SIGSTOP)
        # If this process dies, the kernel wakes the group only if it had already stopped by then.
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        os.killpg(self.pid, signal.SIGCONT)

    def _spawn(self) -> None:
        self._control, far_end = socket.socketpair()
        # The role and the directory are there for whoever reads a process listing.
        label = ("--role", self.role, "--data-dir", self.options.data_dir)
        with far_end:
            self.process = subprocess.Popen(
                child_command(__name__, str(far_end.fileno()), *label),
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                env=os.environ | self._environment,
                # Ctrl-C reaches only the parent, which stops its nodes in order. A group, not a
                # session, because the kernel wakes a frozen group whose parent dies.
                process_group=0,
            )

    def _reap(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_SECONDS)
        self.process.kill()
        self.process.wait()


def _send(control: socket.socket, value: object) -> None:
    control.sendall(frame_start(codec.encode(value), 0))


async def _receive(control: socket.socket, value_type: type[T]) -> T | None:
    parser = FrameParser()
    control.setblocking(False)
    while (frame := parser.next_frame()) is None:
        if not (data := await asyncio.get_running_loop().sock_recv(control, 65536)):
            return None
        parser.feed(data)
    control.setblocking(True)
    return codec.decode(value_type, frame.header)


def _stop_orphan() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOP_SECONDS)
    os._exit(1)


def main() -> None:
    from gridbatch.cluster.launch.roles import (  # The parent needs no role's code.
        log_to_stderr,
        run_node,
    )

    has_started = False

    def report(address: str) -> None:
        nonlocal has_started
        has_started = True
        _send(control, _Outcome(address))

    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    orders = asyncio.run(_receive(control, _Orders))
    if orders is None:
        return
    when_pipe_closes(os.dup(control.fileno()), _stop_orphan)
    log_to_stderr(Path(orders.options.data_dir).name, orders.log_level)
    tls = TlsFiles(*orders.tls_paths) if orders.tls_paths else None
    try:
        run_node(orders.options, Credentials(orders.token, tls), report)
    except GridBatchError as error:
        if has_started:
            log.error(error)
        else:
            _send(control, _Outcome(failure=Failure.of(error)))
        sys.exit(1)
