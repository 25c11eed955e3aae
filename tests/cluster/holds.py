"""Ways to stop a job at a chosen point, so that a test can strike exactly there."""

import asyncio
import contextlib
import os
import time

POLL_SECONDS = 0.01
LIMIT_SECONDS = 120


async def eventually(probe):
    """Return the first true value of `probe`, a plain or an async function."""
    async with asyncio.timeout(LIMIT_SECONDS):
        while True:
            value = probe()
            if value := (await value if asyncio.iscoroutine(value) else value):
                return value
            await asyncio.sleep(POLL_SECONDS)


class Gate:
    """Holds up the user functions that call `wait`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def wait(self):
        (self.folder / f"{os.getpid()}-{os.getppid()}").touch()
        while not (self.folder / "open").exists():
            time.sleep(POLL_SECONDS)

    def open(self):
        (self.folder / "open").touch()

    def arrivals(self):
        """The process ids of each executor that has come, and of its worker."""
        return [tuple(map(int, path.name.split("-"))) for path in self.folder.glob("*-*")]

    async def reached(self):
        return (await eventually(self.arrivals))[0]


class Relay:
    """Stands in front of one of the test's nodes, and can hold up a message to or from it."""

    def __init__(self, target):
        self.target = target
        self.is_holding = False
        self._is_refusing = False
        self._marker = None
        self._delivers = None
        self._sessions = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.refuse()
        await asyncio.gather(*self._sessions, return_exceptions=True)

    def refuse(self):
        """Drop every connection, until `release`."""
        self._is_refusing = True
        for session in self._sessions:
            session.cancel()

    def hold(self, marker, *, inward):
        self._marker = (inward, marker)
        self._delivers = asyncio.get_running_loop().create_future()

    def release(self, *, deliver=True):
        """Pass on what was held, or else drop it with its connection."""
        if self._marker:
            self._delivers.set_result(deliver)
        self._marker, self.is_holding, self._is_refusing = None, False, False

    def _serve(self, reader, writer):
        if self._is_refusing:
            writer.close()
            return
        session = asyncio.create_task(self._connect(reader, writer))
        self._sessions.add(session)
        session.add_done_callback(self._sessions.discard)

    async def _connect(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            node_reader, node_writer = await asyncio.open_connection(*self.target.split(":"))
            await asyncio.gather(
                self._pump(reader, node_writer, inward=True),
                self._pump(node_reader, writer, inward=False),
            )

    async def _pump(self, reader, writer, *, inward):
        recent = b""
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                recent = recent[-64:] + data
                if self._marker and self._marker[0] == inward and self._marker[1] in recent:
                    self.is_holding = True
                    if not await asyncio.shield(self._delivers):
                        return
                writer.write(data)
                await writer.drain()
