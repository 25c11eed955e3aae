"""The Ray actor that keeps one node running on its machine."""

import asyncio
import contextlib
import dataclasses
import logging
from pathlib import Path

from gridbatch.cluster.launch.folders import claim_node_dir
from gridbatch.cluster.launch.node_options import NodeOptions
from gridbatch.cluster.launch.node_process import NodeProcess
from gridbatch.model.errors import Failure, GridBatchError
from gridbatch.net.credentials import Credentials

_FIRST_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 30.0

log = logging.getLogger(__name__)


class NodeActor:
    """In its `options`, `data_dir` is the folder that holds the directories of all roles.

    The constructor takes nothing, because Ray stores a constructor's arguments. Those of a method,
    and so the token, go straight from the caller to the actor.
    """

    def __init__(self) -> None:
        self._node: NodeProcess | None = None
        self._claim = contextlib.ExitStack()
        self._serving: asyncio.Task[None] | None = None

    async def start(
        self, options: NodeOptions, credentials: Credentials, log_level: int
    ) -> str | Failure:
        """Return the node's address once it has joined, or why it cannot."""
        logging.getLogger("gridbatch").setLevel(log_level)
        try:
            folder = Path(options.data_dir).expanduser()
            data_dir = self._claim.enter_context(claim_node_dir(folder, options.role))
            options = dataclasses.replace(options, data_dir=str(data_dir))
            self._node = NodeProcess(options, credentials, {})
            await self._node.start()
        except GridBatchError as error:
            await self._stop_node()
            return Failure.of(error)
        return self._node.address

    async def serve(self, options: NodeOptions, credentials: Credentials, log_level: int) -> None:
        """Start the node whenever it is not running. Ray calls this anew in a restarted actor."""
        self._serving = asyncio.current_task()
        retry_seconds = _FIRST_RETRY_SECONDS
        with contextlib.suppress(asyncio.CancelledError):
            while True:
                if self._node is not None:
                    status = await asyncio.to_thread(self._node.process.wait)
                    log.warning("The %s exited with status %d.", options.role, status)
                    await self._stop_node()
                    retry_seconds = _FIRST_RETRY_SECONDS
                elif isinstance(
                    outcome := await self.start(options, credentials, log_level), Failure
                ):
                    log.warning("The %s cannot start yet. %s", options.role, outcome.to_error())
                else:
                    continue
                await asyncio.sleep(retry_seconds)
                retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)

    async def stop(self) -> None:
        if self._serving is not None:
            self._serving.cancel()
            await asyncio.wait([self._serving])
        await self._stop_node()

    async def _stop_node(self) -> None:
        if self._node is not None:
            await self._node.stop()
        self._node = None
        self._claim.close()
