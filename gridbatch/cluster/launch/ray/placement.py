"""The program's handle on one node that Ray runs for it."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import logging
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gridbatch.cluster.launch.node_options import NodeOptions
from gridbatch.cluster.launch.node_process import STOP_SECONDS
from gridbatch.cluster.launch.ray.actor import NodeActor
from gridbatch.cluster.launch.ray.shares import RayNode, Share
from gridbatch.model.errors import Failure, GridBatchError
from gridbatch.net.addresses import join_address
from gridbatch.net.credentials import Credentials

_FOR_EVER = -1

log = logging.getLogger(__name__)


class PlacedNode:
    """One node of the cluster, pinned to a Ray node."""

    def __init__(
        self, place: RayNode, share: Share, options: NodeOptions, credentials: Credentials
    ) -> None:
        self.options = dataclasses.replace(options, listen=join_address(place.host, 0))
        self._serving: concurrent.futures.Future[None] | None = None
        self.place, self._share, self._credentials = place, share, credentials
        self._actor = (
            ray.remote(NodeActor)
            .options(
                num_cpus=share.cores,
                memory=share.memory_bytes,
                max_restarts=_FOR_EVER,
                scheduling_strategy=NodeAffinitySchedulingStrategy(place.id, soft=False),
            )
            .remote()
        )

    def __str__(self) -> str:
        return f"{self.options.role} on {self.place}"

    async def start(self, timeout_seconds: float, **changes: Any) -> str:
        """Return the node's address once it has joined. It keeps that address when restarted."""
        self.options = dataclasses.replace(self.options, **changes)
        try:
            outcome = await asyncio.wait_for(self._call(self._actor.start), timeout_seconds)
        except TimeoutError:
            raise GridBatchError(
                f"The {self} has not started in {timeout_seconds:g} s. It needs {self._share} that"
                " other work on Ray does not hold (see `ray status`), and a route to the head node."
                " Ask for fewer slots or less memory, or give a longer start_timeout."
            ) from None
        except ray.exceptions.RayError as error:
            raise GridBatchError(f"Ray could not start the {self}: {error}") from None
        if isinstance(outcome, Failure):
            raise Failure(outcome.kind, f"The {self} cannot start. {outcome.message}").to_error()
        self.options = dataclasses.replace(self.options, listen=outcome)
        self.serve()
        return str(outcome)

    def serve(self) -> None:
        serving = self._call(self._actor.serve.options(max_task_retries=_FOR_EVER))
        self._serving = serving.future()

    def cause_of_end(self) -> BaseException | None:
        """Return why Ray has given the actor up, if it has."""
        return self._serving.exception() if self._serving and self._serving.done() else None

    async def stop(self) -> None:
        try:
            with contextlib.suppress(TimeoutError, ray.exceptions.RayError):
                if self._serving is not None:
                    await asyncio.wait_for(self._actor.stop.remote(), 2 * STOP_SECONDS)
        finally:
            ray.kill(self._actor)

    def _call(self, method: Any) -> Any:
        return method.remote(self.options, self._credentials, log.getEffectiveLevel())
