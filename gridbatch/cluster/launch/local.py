"""A cluster of real node processes on this machine's loopback."""

import asyncio
import contextlib
import dataclasses
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from gridbatch.cluster.launch.folders import ClusterFolder, node_dir
from gridbatch.cluster.launch.node_options import (
    ANY_LOOPBACK_PORT,
    NodeOptions,
    Role,
    check_count,
    worker_options,
)
from gridbatch.cluster.launch.node_process import NodeProcess
from gridbatch.cluster.machine import default_memory_bytes
from gridbatch.model.units import parse_bytes_per_second, parse_seconds
from gridbatch.net.credentials import Credentials, find_tls, find_token


class LocalCluster:
    """An async context manager. Without `data_dir`, its tables go when it stops.

    `slots`, `memory` and `link_rate` are for each worker; `listen` is the master's address.
    `namenode`, `master` and `workers` are the running nodes.
    """

    namenode: NodeProcess
    master: NodeProcess

    def __init__(
        self,
        workers: int = 4,
        slots: int = 1,
        link_rate: str | float | None = None,
        data_dir: str | Path | None = None,
        *,
        memory: str | int | None = None,
        replicas: int | None = None,
        chunks: int | None = None,
        dead_after: str | float = NodeOptions.dead_after_seconds,
        token: str | None = None,
        backup_tasks: bool = True,
        listen: str = ANY_LOOPBACK_PORT,
    ) -> None:
        check_count("workers", workers, least=0)
        if memory is None:  # The workers share one machine.
            memory = default_memory_bytes() // max(workers, 1)
        self.workers: list[NodeProcess] = []
        self.credentials = Credentials(find_token(token), find_tls())
        self._num_workers = workers
        self._given_dir = data_dir
        self._templates = {
            Role.NAMENODE: NodeOptions(
                Role.NAMENODE,
                "",
                chunks=chunks,
                replicas=replicas,
                dead_after_seconds=parse_seconds(dead_after),
            ),
            Role.MASTER: NodeOptions(Role.MASTER, "", listen, backup_tasks=backup_tasks),
            Role.WORKER: NodeOptions(Role.WORKER, "", **worker_options(slots, memory, link_rate)),
        }

    @property
    def address(self) -> str:
        return self.master.address

    @property
    def nodes(self) -> list[NodeProcess]:
        return [self.namenode, self.master, *self.workers]

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            path = self._given_dir or stack.enter_context(
                tempfile.TemporaryDirectory(prefix="gridbatch-", ignore_cleanup_errors=True)
            )
            folder = await stack.enter_async_context(ClusterFolder(path))
            self.data_dir, self.workers = folder.path, []
            # All load their code at once; then each is told the address of the one that it needs.
            self.namenode = self._spawn(Role.NAMENODE)
            stack.push_async_callback(self.namenode.stop)
            self.master = self._spawn(Role.MASTER)
            stack.push_async_callback(self.master.stop)
            stack.push_async_callback(self._stop_workers)
            for _ in range(self._num_workers):
                self.workers.append(self._spawn(Role.WORKER))
            await self.namenode.start()
            await self.master.start(namenode=self.namenode.address)
            await self._start_workers()
            folder.publish(self.address)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def add_worker(
        self,
        *,
        slots: int | None = None,
        memory: str | int | None = None,
        link_rate: str | float | None = None,
        peer_rates: Mapping[str, str | float] | None = None,
        rack: str | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> NodeProcess:
        """Start one more worker, like the others but for the options given."""
        worker = self._spawn(
            Role.WORKER,
            environment,
            rack=rack,
            peer_bytes_per_second={
                peer: parse_bytes_per_second(rate) for peer, rate in (peer_rates or {}).items()
            },
            **worker_options(slots, memory, link_rate),
        )
        self.workers.append(worker)
        await worker.start(master=self.address)
        return worker

    def _spawn(
        self, role: Role, environment: Mapping[str, str] | None = None, **changes: Any
    ) -> NodeProcess:
        data_dir = node_dir(self.data_dir, role, len(self.workers))
        options = dataclasses.replace(self._templates[role], data_dir=str(data_dir), **changes)
        return NodeProcess(options, self.credentials, dict(environment or {}))

    async def _start_workers(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for worker in self.workers:
                    group.create_task(worker.start(master=self.address))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _stop_workers(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self.workers))
