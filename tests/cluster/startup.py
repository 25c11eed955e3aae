"""What the tests of starting a cluster do with one: store a table, and see what is there."""

import asyncio
import contextlib
from pathlib import Path

import psutil
import pyarrow as pa

from gridbatch.cluster.master_client import MasterClient
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Commit, SaveMode, TableChange, Target
from gridbatch.net.credentials import Credentials
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.shaping import Link
from gridbatch.storage.dfs import Dfs
from gridbatch.storage.upload import PlainWriter

CREDENTIALS = Credentials("the token of the start-up tests")
CHECKOUT = Path(__file__).parents[2]


@contextlib.asynccontextmanager
async def visit(address):
    """Give a client of the master and one of the name node."""
    async with contextlib.AsyncExitStack() as stack:
        endpoint = Endpoint(CREDENTIALS, Link())
        stack.push_async_callback(endpoint.close)
        master = MasterClient(endpoint, address)
        stack.push_async_callback(master.close)
        yield master, Dfs(endpoint, (await master.hello()).namenode_address)


async def store_table(address, name):
    batch, target = pa.record_batch({"n": [1, 2, 3]}), Target(name, SaveMode.CREATE)
    async with visit(address) as (_, dfs):
        lease = await dfs.open_lease()
        writer = PlainWriter(dfs, lease.id, batch.schema, target)
        await writer.write(batch)
        change = TableChange(target, batch.schema.serialize().to_pybytes(), await writer.finish())
        await dfs.commit(Commit(new_id(), lease.id, (change,)))
        await lease.close()


async def intact_tables(address):
    async with visit(address) as (_, dfs):
        assert not (await dfs.fsck()).problems
        return await dfs.tables()


async def live_workers(address, count):
    async with visit(address) as (master, _):
        while len(workers := (await master.status()).workers) != count:
            await asyncio.sleep(0.02)
        return workers


async def until_gone(pids):
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(0.02)
