"""A data folder's engine in a process of its own, which several programs use at once.

The engine is an embedded cluster with one more port, its door. Each program keeps a stream open
there, which ends however the program does. The engine stops soon after the last one.
"""

import asyncio
import contextlib
import functools
import logging
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from gridbatch.cluster.children import child_command
from gridbatch.cluster.launch.embedded import EmbeddedCluster
from gridbatch.cluster.launch.folders import FolderIsSharedError, Holder, read_holder
from gridbatch.cluster.launch.node_options import ANY_LOOPBACK_PORT
from gridbatch.cluster.launch.roles import run_until_signalled
from gridbatch.cluster.machine import keep_freed_buffers
from gridbatch.cluster.worker.executor_launch import launch_ahead
from gridbatch.model import codec
from gridbatch.model.errors import (
    AuthenticationError,
    Failure,
    GridBatchError,
    StorageError,
    UnreachableError,
)
from gridbatch.model.values import value
from gridbatch.net.channel import Channel
from gridbatch.net.credentials import Credentials
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Done, Message
from gridbatch.net.server import Server
from gridbatch.net.shaping import Link

LINGER_SECONDS = 2.0
"""Long enough for the next command of a script to find the engine running."""
LOG_FILE_NAME = "gridbatch.log"

log = logging.getLogger(__name__)


@value
class EngineOrders:
    """Sent on standard input, so that the token is in no command line."""

    data_dir: bytes
    token: str
    slots: int | None
    memory_bytes: int | None


@value
class UseEngine(Message):
    """Opens a stream that lasts for as long as the program uses the engine."""


async def join_or_start(
    folder: Path,
    endpoint: Endpoint,
    stay: contextlib.AsyncExitStack,
    start: Callable[[], Awaitable[str | None]],
) -> str:
    """Return the master's address of the folder's shared engine, and use it until `stay` closes.

    If there is none, `start` either starts one, or returns the address of a private one.
    """
    while True:
        holder = read_holder(folder)
        if holder and holder.door:
            if await _join(folder, holder, endpoint, stay):
                return holder.address
        else:
            with contextlib.suppress(FolderIsSharedError):  # Another program was quicker.
                if address := await start():
                    return address


async def _join(
    folder: Path, holder: Holder, endpoint: Endpoint, stay: contextlib.AsyncExitStack
) -> bool:
    """Return False if the engine has stopped meanwhile."""
    engine = f"The data folder {folder} is in use by process {holder.pid}"
    if holder.user_id != str(os.geteuid()):
        raise StorageError(f"{engine}, a shared engine that only its own user can join.")
    try:
        channel = await stay.enter_async_context(endpoint.stream(holder.door, UseEngine()))
        await channel.receive(Done)
    except AuthenticationError as error:
        raise AuthenticationError(
            f"{engine}, a shared engine that a program with another token started. Give both the"
            " same token=, GRIDBATCH_TOKEN or token file."
        ) from error
    except UnreachableError as error:
        if read_holder(folder) == holder:
            raise StorageError(
                f"{engine}, a shared engine that does not answer. {error}"
            ) from error
        return False
    return True


async def start_engine(orders: EngineOrders) -> None:
    """Return once it serves."""
    started = await asyncio.to_thread(
        subprocess.run,
        child_command(__name__, "--data-dir", os.fsdecode(orders.data_dir)),  # For `ps`.
        input=codec.encode(orders),
        capture_output=True,
        start_new_session=True,  # No signal to this program's group or terminal reaches it.
    )
    if not started.stdout:
        last_words = started.stderr.decode(errors="backslashreplace")
        raise GridBatchError(f"The shared engine ended as it started.\n{last_words}".rstrip())
    for failure in codec.decode(list[Failure], started.stdout):
        raise failure.to_error()


class _Door:
    def __init__(self) -> None:
        self._num_programs = 0
        self._changed = asyncio.Event()
        self._is_open = True

    async def admit(self, _: UseEngine, channel: Channel) -> None:
        if not self._is_open:
            await asyncio.Future()  # The stream drops once the folder is free for a new engine.
        self._count(1)
        try:
            await channel.send(Done())
            await channel.next_unchecked()
        finally:
            self._count(-1)

    async def close_when_unused(self, tidy: Callable[[], Awaitable[None]]) -> None:
        while self._is_open:
            self._changed.clear()
            try:
                await asyncio.wait_for(
                    self._changed.wait(), None if self._num_programs else LINGER_SECONDS
                )
            except TimeoutError:
                await tidy()
                self._is_open = self._changed.is_set()

    def _count(self, change: int) -> None:
        self._num_programs += change
        self._changed.set()


async def _serve(orders: EngineOrders) -> None:
    folder, credentials = Path(os.fsdecode(orders.data_dir)), Credentials(orders.token)
    door, server = _Door(), Server(Endpoint(credentials, Link()))
    server.on_stream(UseEngine, door.admit)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(server.close)
        try:
            cluster = EmbeddedCluster(
                folder,
                credentials,
                slots=orders.slots,
                memory_bytes=orders.memory_bytes,
                door=await server.start(ANY_LOOPBACK_PORT),
            )
            await stack.enter_async_context(cluster)
        except GridBatchError as error:
            _answer_starter([Failure.of(error)])
            return
        logging.basicConfig(
            format="%(asctime)s %(levelname)s %(message)s",
            handlers=[logging.FileHandler(folder / LOG_FILE_NAME, encoding="utf-8", delay=True)],
        )
        _answer_starter([])
        await cluster.serve_until(door.close_when_unused(cluster.finish_compactions))


def _answer_starter(failures: list[Failure]) -> None:
    """The starter reads both pipes to their end, so this lets go of them."""
    with contextlib.suppress(BrokenPipeError):  # It was killed, but others may be waiting.
        os.write(sys.stdout.fileno(), codec.encode(failures))
    with open(os.devnull, "wb") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())


def main() -> None:
    orders = codec.decode(EngineOrders, sys.stdin.buffer.read())
    if os.fork():
        os._exit(0)  # The engine is no child of its starter's, to be waited for or killed with it.
    os.chdir("/")  # Each job brings its own, and the starter's may be deleted.
    launch_ahead()
    keep_freed_buffers()
    try:
        run_until_signalled(functools.partial(_serve, orders))
    except Exception:
        log.exception("The shared engine has stopped")
        sys.exit(1)
