"""A cluster whose nodes run as actors on a Ray cluster."""

import importlib.util
import os
from pathlib import Path
from typing import Self

from gridbatch.cluster.launch.node_options import NodeOptions, Role, worker_options
from gridbatch.model.errors import UsageError
from gridbatch.model.units import parse_seconds
from gridbatch.net.credentials import Credentials, find_tls, find_token

DEFAULT_DATA_DIR = "~/.local/share/gridbatch/ray"


class RayCluster:
    """An async context manager: the name node and the master on Ray's head, a worker on each node.

    `slots`, `memory` and `link_rate` are for each worker. `data_dir` is a path on every Ray node,
    and the tables stay there. `ray_address` goes to `ray.init`, unless the program has called that.
    """

    address: str

    def __init__(
        self,
        *,
        slots: int | None = None,
        memory: str | int | None = None,
        link_rate: str | float | None = None,
        data_dir: str | Path | None = None,
        replicas: int | None = None,
        chunks: int | None = None,
        dead_after: str | float = NodeOptions.dead_after_seconds,
        token: str | None = None,
        backup_tasks: bool = True,
        ray_address: str | None = None,
        start_timeout: str | float = "2m",
    ) -> None:
        if importlib.util.find_spec("ray") is None:
            raise UsageError(
                "RayCluster needs Ray, which is not installed. Install gridbatch[ray], here and on"
                ' every Ray node. In a checkout, that is: pip install ".[ray]"'
            )
        folder = os.fspath(data_dir or DEFAULT_DATA_DIR)
        # Each Ray node has its own home, but only this program has this working directory.
        folder = folder if folder.startswith("~") else os.path.abspath(folder)
        self._templates = {
            Role.NAMENODE: NodeOptions(
                Role.NAMENODE,
                folder,
                chunks=chunks,
                replicas=replicas,
                dead_after_seconds=parse_seconds(dead_after),
            ),
            Role.MASTER: NodeOptions(Role.MASTER, folder, backup_tasks=backup_tasks),
            Role.WORKER: NodeOptions(
                Role.WORKER, folder, **worker_options(slots, memory, link_rate)
            ),
        }
        self.credentials = Credentials(find_token(token), find_tls())
        self._ray_address = ray_address
        self._start_seconds = parse_seconds(start_timeout)

    async def __aenter__(self) -> Self:
        from gridbatch.cluster.launch.ray.deployment import running_on_ray  # Ray is optional.

        self._running = running_on_ray(
            self._templates, self.credentials, self._ray_address, self._start_seconds
        )
        self.address = await self._running.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._running.__aexit__(None, None, None)
