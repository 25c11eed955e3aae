"""A name node and data nodes in the test's own event loop, on real sockets and files."""

import asyncio
import contextlib
import tempfile
from pathlib import Path

import pyarrow as pa

from gridbatch.model.ids import new_id
from gridbatch.model.tables import Commit, SaveMode, TableChange, Target
from gridbatch.model.task import SegmentFile
from gridbatch.model.units import MIB
from gridbatch.net.credentials import Credentials
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.server import Server
from gridbatch.net.shaping import Link
from gridbatch.storage.datanode.server import DataNode
from gridbatch.storage.dfs import Dfs
from gridbatch.storage.errors import DamagedSegmentError
from gridbatch.storage.namenode.recovery import Recovery
from gridbatch.storage.namenode.server import NameNode
from gridbatch.storage.segments.scan import read_segment
from gridbatch.storage.upload import PlainWriter
from tests.storage.support import SCHEMA, are_settled, segments_of

_ANY_PORT = "127.0.0.1:0"
_LIMIT_SECONDS = 120


async def eventually(condition):
    """Return the first true value of a function, or of the coroutine that it returns."""
    async with asyncio.timeout(_LIMIT_SECONDS):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.02)


def _endpoint():
    return Endpoint(Credentials("a token for tests", None), Link(None, {}))


class Rig:
    def __init__(self, folder: Path, **namenode_options):
        self.folder = folder
        self.workers: dict[int, DataNode] = {}
        self._options = namenode_options
        self._address = _ANY_PORT
        self._running: dict[object, contextlib.AsyncExitStack] = {}

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def stop(self):
        for number in list(self.workers):
            await self.stop_worker(number)
        await self.stop_namenode()

    async def start(self, num_workers, directory="namenode", **options):
        await self.start_namenode(directory, **options)
        for number in range(num_workers):
            await self.start_worker(number)

    async def start_namenode(self, directory="namenode", **options):
        async with contextlib.AsyncExitStack() as stack:
            endpoint, client = _endpoint(), _endpoint()
            stack.push_async_callback(endpoint.close)
            stack.push_async_callback(client.close)
            namenode = NameNode(endpoint, self.folder / directory, **self._options | options)
            stack.push_async_callback(namenode.close)
            self._address = await namenode.start(self._address)
            self.dfs = Dfs(client, self._address)
            self._running["namenode"] = stack.pop_all()

    async def recover(self, directory, dead_after_seconds=600, **options):
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback((endpoint := _endpoint()).close)
            recovery = Recovery(endpoint, self.folder / directory, dead_after_seconds, **options)
            await recovery.run(self._address)
        await self.start_namenode(directory)

    async def stop_namenode(self):
        if stack := self._running.pop("namenode", None):
            await stack.aclose()

    async def start_worker(self, number):
        async with contextlib.AsyncExitStack() as stack:
            endpoint = _endpoint()
            stack.push_async_callback(endpoint.close)
            server = Server(endpoint)
            worker = DataNode(endpoint, server, self.folder / f"worker-{number}", None)
            stack.push_async_callback(worker.close)
            stack.push_async_callback(server.close)
            await server.start(_ANY_PORT)
            await worker.start(self._address)
            self.workers[number], self._running[number] = worker, stack.pop_all()

    async def stop_worker(self, number):
        del self.workers[number]
        await self._running.pop(number).aclose()

    async def write(self, lease_id, name, ids, mode=SaveMode.APPEND):
        """Store the records, and return the change that would commit them."""
        target = Target(name, mode)
        writer = PlainWriter(self.dfs, lease_id, SCHEMA, target)
        await writer.write(pa.record_batch([pa.array(ids, pa.int64())], schema=SCHEMA))
        return TableChange(target, SCHEMA.serialize().to_pybytes(), await writer.finish())

    async def save(self, tables, mode=SaveMode.APPEND):
        """Give each named table its ids, in one commit."""
        lease = await self.dfs.open_lease()
        try:
            changes = [await self.write(lease.id, name, ids, mode) for name, ids in tables.items()]
            return await self.dfs.commit(Commit(new_id(), lease.id, tuple(changes)))
        finally:
            await lease.close()

    async def read(self, table, worker=0):
        """The ids of a table or of a version, read as a task on that worker would."""
        table = await self.dfs.lookup(table) if isinstance(table, str) else table
        with tempfile.TemporaryDirectory() as cache:
            return [
                value
                for segment in segments_of(table)
                for value in await _read_around_damage(self.workers[worker], segment, Path(cache))
            ]

    async def is_settled(self):
        return are_settled(await self.dfs.table_health())

    def files(self, worker="*", folder="segments"):
        return sorted(self.folder.glob(f"worker-{worker}/{folder}/*"))


async def _read_around_damage(worker, segment, cache_dir):
    async def read():
        path, _ = await worker.local_path(segment, cache_dir)
        file = SegmentFile(str(path), segment.num_records, segment.num_bytes)
        batches = read_segment(file, SCHEMA, None, MIB)
        return [value for batch in batches for value in batch["id"].to_pylist()]

    try:
        return await read()
    except DamagedSegmentError as error:
        await worker.report_damaged(error.path)
        return await read()
