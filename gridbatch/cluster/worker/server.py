"""The worker role: a data node that also runs the master's tasks."""

import asyncio
import logging
import os
from pathlib import Path

from gridbatch.cluster.background import Background, Fatal, gather_all
from gridbatch.cluster.machine import default_memory_bytes, resident_bytes, usable_cores
from gridbatch.cluster.master_client import MasterClient
from gridbatch.cluster.orders import Printed, WorkerInfo
from gridbatch.cluster.protocol import (
    RECONNECT_SECONDS,
    AwaitJobFilesGone,
    GetUsage,
    Join,
    Obey,
    Usage,
    Welcome,
)
from gridbatch.cluster.worker.attempt import Facilities
from gridbatch.cluster.worker.executor_pool import DebugThread, Executors, ProcessPool
from gridbatch.cluster.worker.incarnation import Incarnation
from gridbatch.cluster.worker.job_files import Peers, remove_folder
from gridbatch.cluster.worker.outbox import Outbox
from gridbatch.cluster.worker.transfer import FetchPart, OutputsMissing, PartFiles, send_part
from gridbatch.model.errors import UnreachableError, UsageError
from gridbatch.model.ids import new_id
from gridbatch.net.channel import Channel
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Done
from gridbatch.net.server import Server
from gridbatch.storage.datanode.server import DataNode

log = logging.getLogger(__name__)

_HEARTBEATS_PER_DEATH = 5
_POLL_SECONDS = 0.01


class Worker:
    def __init__(
        self,
        endpoint: Endpoint,
        data_dir: Path,
        master_address: str,
        *,
        slots: int | None = None,
        memory_bytes: int | None = None,
        rack: str | None = None,
        debug: bool = False,
    ) -> None:
        if slots is not None and slots < 1:
            raise UsageError(f"A worker needs at least one slot, not {slots}.")
        self._endpoint = endpoint
        self._data_dir = Path(data_dir).absolute()
        self._jobs_dir = self._data_dir / "jobs"
        self._master_address = master_address
        self._slots = 1 if debug else slots or usable_cores()
        self._memory_bytes = memory_bytes or default_memory_bytes()
        self._rack = rack
        self._server = Server(endpoint)
        self._datanode = DataNode(endpoint, self._server, self._data_dir, rack)
        self._executors: Executors = (
            DebugThread() if debug else ProcessPool(self._slots, self._pass_on)
        )
        self._incarnation: Incarnation | None = None
        self._has_joined = asyncio.Event()
        self._fatal = Fatal()
        self._background = Background(self._fatal.report)
        self._server.on_stream(FetchPart, self._send_part)
        self._server.on_call(GetUsage, self._usage)
        self._server.on_call(AwaitJobFilesGone, self._await_job_files_gone)

    async def start(self, listen: str, advertise: str | None = None) -> str:
        """Listen, wait for the master and the name node, and join them. Return the address."""
        address = await self._server.start(listen, advertise)
        await self._datanode.start(await self._find_namenode())
        await remove_folder(self._jobs_dir)
        serving = self._background.spawn(self._serve_master(address))
        serving.add_done_callback(lambda _: self._has_joined.set())
        await self._has_joined.wait()
        if serving.done():
            serving.result()
        return address

    async def failed(self) -> BaseException:
        return await self._fatal.wait()

    async def close(self) -> None:
        await self._background.close()
        await self._executors.close()
        await self._server.close()
        await self._datanode.close()

    async def _find_namenode(self) -> str:
        has_logged = False
        while True:
            try:
                master = MasterClient(self._endpoint, self._master_address)
                is_new = self._datanode.directory.cluster_id is None
                return (await master.hello(needs_ready=is_new)).namenode_address
            except UnreachableError as error:
                if not has_logged:
                    log.info("Waiting for the master. %s", error)
                has_logged = True
                await asyncio.sleep(RECONNECT_SECONDS)

    async def _serve_master(self, address: str) -> None:
        while True:
            info = WorkerInfo(
                self._datanode.node_id,
                new_id(),
                address,
                self._rack,
                self._slots,
                self._memory_bytes,
                self._endpoint.link.bytes_per_second,
            )
            try:
                async with self._endpoint.stream(self._master_address, Join(info)) as channel:
                    await self._work(channel, address)
            except UnreachableError as error:
                if self._incarnation is not None:
                    log.warning("Lost the master, and will join it anew. %s", error)
            finally:
                # The master forgets this incarnation's tasks and outputs, so this side does too.
                incarnation, self._incarnation = self._incarnation, None
                if incarnation is not None:
                    await incarnation.close()
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _work(self, channel: Channel, address: str) -> None:
        welcome, _ = await channel.receive(Welcome)
        outbox = Outbox()
        incarnation = self._incarnation = Incarnation(
            self._jobs_dir,
            Peers(self._endpoint, self._datanode, welcome.epoch, welcome.dead_after_seconds),
            Facilities(
                address, self._datanode, self._executors, outbox, self._memory_bytes // self._slots
            ),
        )
        log.info("Joined the master at %s with %d slots", self._master_address, self._slots)
        self._has_joined.set()

        async def obey_for_ever() -> None:
            while True:
                incarnation.obey((await channel.receive(Obey))[0].orders)

        heartbeat_seconds = welcome.dead_after_seconds / _HEARTBEATS_PER_DEATH
        await gather_all([obey_for_ever(), outbox.send_for_ever(channel, heartbeat_seconds)])

    def _pass_on(self, printed: Printed) -> None:
        if self._incarnation is not None:
            self._incarnation.pass_on(printed)

    async def _send_part(self, request: FetchPart, channel: Channel) -> None:
        files = self._incarnation.files_for(request) if self._incarnation else None
        if files is None:
            await channel.send(OutputsMissing(request.attempts))
        elif request.shares_disk:
            await channel.send(PartFiles(tuple(files)))
        else:
            await send_part(channel, files)

    async def _await_job_files_gone(self, request: AwaitJobFilesGone) -> Done:
        while self._incarnation and self._incarnation.has_files_of(request.job):
            await asyncio.sleep(_POLL_SECONDS)
        return Done()

    async def _usage(self, _: GetUsage) -> Usage:
        link, disk = self._endpoint.link, self._datanode.disk()
        memory_bytes = resident_bytes(os.getpid()) + self._executors.resident_bytes()
        return Usage(
            link.bytes_sent, link.bytes_received, disk.free_bytes, disk.total_bytes, memory_bytes
        )
