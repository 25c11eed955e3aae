"""Putting the roles on a Ray cluster's nodes, and following those as they come and go."""

import asyncio
import contextlib
import dataclasses
import logging
import threading
from collections.abc import AsyncIterator, Mapping

import ray

from gridbatch.cluster.background import gather_all
from gridbatch.cluster.launch.node_options import NodeOptions, Role
from gridbatch.cluster.launch.ray.placement import PlacedNode
from gridbatch.cluster.launch.ray.shares import RayNode
from gridbatch.model.errors import GridBatchError
from gridbatch.net.credentials import Credentials

_POLL_SECONDS = 1.0

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def running_on_ray(
    templates: Mapping[Role, NodeOptions],
    credentials: Credentials,
    ray_address: str | None,
    start_seconds: float,
) -> AsyncIterator[str]:
    """Give the master's address, once each Ray node that has a core has a worker."""
    async with contextlib.AsyncExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                await asyncio.to_thread(ray.init, ray_address)
            except (ConnectionError, ValueError) as error:
                raise GridBatchError(f"Cannot connect to Ray: {error}") from error
        head = next(place for place in _live_ray_nodes() if place.is_head)
        # All load their code at once; then each is told the address of the one that it needs.
        namenode = PlacedNode(head, head.head_role_share, templates[Role.NAMENODE], credentials)
        stack.push_async_callback(namenode.stop)
        master = PlacedNode(head, head.head_role_share, templates[Role.MASTER], credentials)
        stack.push_async_callback(master.stop)
        workers = _Workers(templates[Role.WORKER], credentials)
        stack.push_async_callback(workers.stop)
        first_workers = [workers.place(place) for place in workers.vacancies()]
        address = await master.start(start_seconds, namenode=await namenode.start(start_seconds))
        await gather_all(
            [_start_worker(worker, start_seconds, address) for worker in first_workers]
        )
        workers.follow(address)
        yield address


async def _start_worker(worker: PlacedNode, start_seconds: float, master_address: str) -> None:
    try:
        await worker.start(start_seconds, master=master_address)
    except GridBatchError:
        # Ray lists a node that has died as alive until it has missed some heartbeats.
        if any(node.id == worker.place.id for node in _live_ray_nodes()):
            raise
        log.warning("Starting without the %s, since that node is gone.", worker)


class _Workers:
    def __init__(self, template: NodeOptions, credentials: Credentials) -> None:
        self._template = template
        self._credentials = credentials
        self._placed: list[PlacedNode] = []
        self._seen_ids: set[str] = set()
        self._is_stopping = threading.Event()
        # A thread, so that it goes on while the program blocks its event loop.
        self._follower = threading.Thread(target=self._follow, name="gridbatch-ray", daemon=True)

    def vacancies(self) -> list[RayNode]:
        return [node for node in _live_ray_nodes() if node.cores and node.id not in self._seen_ids]

    def place(self, place: RayNode) -> PlacedNode:
        self._seen_ids.add(place.id)
        template = self._template
        slots, memory_bytes, share = place.size_worker(template.slots, template.memory_bytes)
        options = dataclasses.replace(template, slots=slots, memory_bytes=memory_bytes)
        self._placed.append(PlacedNode(place, share, options, self._credentials))
        return self._placed[-1]

    def follow(self, master_address: str) -> None:
        self._template = dataclasses.replace(self._template, master=master_address)
        self._follower.start()

    async def stop(self) -> None:
        self._is_stopping.set()
        if self._follower.is_alive():
            await asyncio.to_thread(self._follower.join)
        await asyncio.gather(*(worker.stop() for worker in self._placed))

    def _follow(self) -> None:
        while not self._is_stopping.wait(_POLL_SECONDS) and ray.is_initialized():
            for worker in list(self._placed):
                if cause := worker.cause_of_end():
                    log.warning("The %s is gone. %s", worker, cause)
                    self._placed.remove(worker)
            try:
                for place in self.vacancies():
                    self.place(place).serve()
            except (GridBatchError, ray.exceptions.RayError) as error:
                log.warning("Cannot give each Ray node a worker. %s", error)


def _live_ray_nodes() -> list[RayNode]:
    return [RayNode.of(listed) for listed in ray.nodes() if listed["Alive"]]
