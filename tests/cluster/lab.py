"""A cluster of real processes that tests share, break and mend."""

import asyncio
import contextlib

import psutil
import pyarrow as pa

import gridbatch
from gridbatch.cluster.master_client import MasterClient
from gridbatch.model.ids import new_id
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.shaping import Link
from gridbatch.storage.dfs import Dfs
from tests.cluster.holds import Relay, eventually

NUM_RECORDS = 1200
ALL_IDS = list(range(NUM_RECORDS))
IDS = pa.schema({"id": pa.int64()})
NUM_CHUNKS = 6
DEAD_AFTER_SECONDS = 3


class Lab:
    """Three workers that each hold all of the table `source`, and so each get tasks of a job.

    Other nodes reach each worker through its relay, and the master the name node through its own.
    """

    def __init__(self, cluster, grid, relays, endpoint):
        self.cluster = cluster
        self.grid = grid
        self.relays = relays
        self.source = grid.table("source")
        self._master = MasterClient(endpoint, cluster.address)
        self._dfs = Dfs(endpoint, cluster.namenode.address)

    def worker_with_pid(self, pid):
        return next(worker for worker in self.cluster.workers if worker.pid == pid)

    async def restart(self, node, **changes):
        await node.restart(listen=self.relays[node].target, **changes)

    async def live_addresses(self):
        return {worker.address for worker in (await self.grid.status()).workers}

    async def attempts(self, job_id, state):
        detail = await self._master.job_detail(job_id)
        return [attempt for attempt in detail.attempts if attempt.state == state]

    def segment_files(self):
        """The names of the stored files, however many replicas each has."""
        return {path.name for path in self.cluster.data_dir.glob("*/segments/*")}

    async def until_dead(self, worker):
        async def is_dead():
            return worker.address not in await self.live_addresses()

        await eventually(is_dead)

    async def until_clean(self):
        """No worker has a file of any job."""
        await eventually(lambda: not list(self.cluster.data_dir.glob("*/jobs/*")))

    async def mend(self):
        for relay in self.relays.values():
            relay.release()
        for node in self.cluster.nodes:
            if node.process.poll() is None:
                node.thaw()
            else:
                await self.restart(node)

        async def is_whole():
            have_joined = len(await self.live_addresses()) == len(self.cluster.workers)
            return have_joined and all(node.alive for node in await self._dfs.nodes())

        await eventually(is_whole)
        for report in await self.grid.jobs():
            if report.state == "running":
                await (await self.grid.job(report.id)).cancel()


@contextlib.asynccontextmanager
async def open_lab():
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        cluster = await enter(
            gridbatch.LocalCluster(
                workers=3,
                chunks=NUM_CHUNKS,
                dead_after=DEAD_AFTER_SECONDS,
                backup_tasks=False,  # They would race every task that a test holds up.
            )
        )
        relays = {node: await enter(Relay(node.address)) for node in cluster.nodes}
        await cluster.master.restart(namenode=relays[cluster.namenode].address)
        await asyncio.gather(*(w.restart(advertise=relays[w].address) for w in cluster.workers))
        grid = await enter(gridbatch.connect(cluster.address))
        ids = grid.from_arrow(pa.table({"id": ALL_IDS}))
        await ids.distribute("id").save("source")
        endpoint = Endpoint(cluster.credentials, Link())
        stack.push_async_callback(endpoint.close)
        lab = Lab(cluster, grid, relays, endpoint)
        await lab.mend()
        yield lab


def new_name():
    return f"table_{new_id()}"


def held_at(table, gate):
    """The same records. The task that has id 0 waits at the gate."""

    def hold(x):
        if x.id == 0:
            gate.wait()
        return x

    return table.map(hold, schema=IDS)


def executors_of(worker):
    return psutil.Process(worker.pid).children()


async def sorted_ids(table):
    return sorted((await table.collect())["id"].to_pylist())
