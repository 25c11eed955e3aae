"""Rebuilding a lost catalog from the workers' copies, before the name node starts on it."""

import asyncio
import contextlib
import dataclasses
import logging
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from gridbatch.model.errors import NetworkError, StorageError, UnreachableError
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Request
from gridbatch.net.server import Server
from gridbatch.storage import durable, messages
from gridbatch.storage.directory import DataDirectory
from gridbatch.storage.errors import disk_errors
from gridbatch.storage.namenode import inquest
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.catalog_file import CATALOG_FILE_NAME, CatalogFile
from gridbatch.storage.transfer import IDLE_SECONDS

GRACE_SECONDS = 3.0
"""How long after the last report a running worker may still be expected."""
MIN_PATIENCE_SECONDS = 60.0
_POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


class Recovery:
    """It listens where the name node did, since that is where the workers call."""

    def __init__(
        self,
        endpoint: Endpoint,
        data_dir: Path | str,
        dead_after_seconds: float,
        *,
        accepts_loss: bool = False,
    ) -> None:
        self._endpoint, self._data_dir = endpoint, data_dir
        self._dead_after_seconds, self._accepts_loss = dead_after_seconds, accepts_loss
        self._reports: dict[str, messages.Register] = {}
        self._ever_heard: set[str] = set()
        self._joined_at = time.monotonic()
        self._fetched: tuple[tuple[int, ...], bytes, Catalog] | None = None
        self._trouble = ""

    async def run(self, listen: str, advertise: str | None = None) -> None:
        """Return once the directory has the catalog, and the workers obey no earlier name node."""
        with DataDirectory(self._data_dir, "namenode") as directory:
            path = directory.path / CATALOG_FILE_NAME
            if path.exists():
                raise StorageError(
                    f"{directory.path} has a catalog, and --recover needs an empty directory."
                    " Start without --recover to use that catalog. Nothing was changed."
                )
            self._endpoint.cluster_id = directory.cluster_id
            server = Server(self._endpoint)
            for kind in Request.__subclasses__():
                if kind.__module__ == messages.__name__:
                    server.on_call(kind, self._hear)
            try:
                await server.start(listen, advertise)
                content = await self._wait_for_catalog()
            finally:
                await server.close()
            with disk_errors("write", path):
                await asyncio.to_thread(durable.replace_file, path, content)

    async def _hear(self, request: object) -> NoReturn:
        if isinstance(request, messages.Register):
            self._endpoint.cluster_id = self._endpoint.cluster_id or request.cluster
            if request.cluster == self._endpoint.cluster_id:
                if request.node not in self._ever_heard:
                    self._ever_heard.add(request.node)
                    log.info("Worker %s at %s has reported.", request.node, request.address)
                    self._joined_at = time.monotonic()
                self._reports[request.node] = dataclasses.replace(request, segments=())
        raise UnreachableError(f"It is recovering its catalog. {self._trouble}")

    async def _wait_for_catalog(self) -> bytes:
        patience_seconds = max(MIN_PATIENCE_SECONDS, 2 * self._dead_after_seconds)
        while time.monotonic() < self._joined_at + patience_seconds:
            with contextlib.suppress(NetworkError):
                if await self._is_sure():
                    generation = inquest.next_generation([r.copy for r in self._reports.values()])
                    for report in list(self._reports.values()):
                        await self._take_over(report, generation)
                    # The old name node may have been committing until just now.
                    if await self._is_sure() and self._all_obey(generation):
                        return await self._finish(generation)
            await asyncio.sleep(_POLL_SECONDS)
        advice = "Add --accept-loss to go on from the newest copy that was found."
        raise StorageError(
            f"The catalog was not recovered. {self._trouble} Start the workers and the master, and"
            " try again at the address that the name node had. "
            + (advice if self._fetched else "If no copy is left, restore a backup.")
        )

    async def _is_sure(self) -> bool:
        reports = list(self._reports.values())
        source = inquest.newest(reports)
        if source is None:
            self._say("No worker with a copy of the catalog has reported.")
            return False
        verdict = inquest.judge(await self._catalog_of(source), reports)
        absent = ", ".join(f"worker {row.id} at {row.address}" for row in verdict.absent)
        self._say(" ".join(filter(None, [verdict.doubt, absent and f"Not heard from: {absent}."])))
        if verdict.doubt and not self._accepts_loss:
            return False
        may_be_starting = not verdict.is_witnessed and not all(r.is_dead for r in verdict.absent)
        seconds = self._dead_after_seconds if may_be_starting else GRACE_SECONDS
        return not (absent or verdict.doubt) or time.monotonic() >= self._joined_at + seconds

    async def _catalog_of(self, source: messages.Register) -> Catalog:
        position = source.copy.position
        if self._fetched is None or self._fetched[0] != position:
            with self._forgetting_on_failure(source):
                content = await self._endpoint.call(source.address, messages.GetCopy(source.node))
            self._fetched = position, content, await asyncio.to_thread(_load, content)
        return self._fetched[2]

    async def _take_over(self, report: messages.Register, generation: int) -> None:
        request = messages.TakeOver(report.node, generation)
        with self._forgetting_on_failure(report):
            copy = await self._endpoint.call(report.address, request, idle_seconds=IDLE_SECONDS)
        self._reports[report.node] = dataclasses.replace(report, copy=copy)

    def _all_obey(self, generation: int) -> bool:
        return all(report.copy.generation == generation for report in self._reports.values())

    async def _finish(self, generation: int) -> bytes:
        assert self._fetched
        _, content, catalog = self._fetched
        log.info("Recovered the catalog, with %d tables.", len(catalog.listed))
        if self._trouble:
            log.warning("%s A commit that only they had is not in it.", self._trouble)

        def taken_over() -> bytes:
            with _opened(content) as file:
                return file.copy_with(inquest.taking_over(catalog, generation))

        return await asyncio.to_thread(taken_over)

    @contextlib.contextmanager
    def _forgetting_on_failure(self, report: messages.Register) -> Iterator[None]:
        try:
            yield
        except NetworkError as error:
            self._reports.pop(report.node, None)
            self._say(f"Worker {report.node} has reported, but cannot be reached. {error}")
            raise

    def _say(self, trouble: str) -> None:
        if trouble and trouble != self._trouble:
            log.info("Recovering. %s", trouble)
        self._trouble = trouble


@contextlib.contextmanager
def _opened(content: bytes) -> Iterator[CatalogFile]:
    with disk_errors("write in", tempfile.gettempdir()), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, CATALOG_FILE_NAME)
        path.write_bytes(content)
        with contextlib.closing(CatalogFile(path)) as file:
            yield file


def _load(content: bytes) -> Catalog:
    catalog = Catalog()
    with _opened(content) as file:
        catalog.load(file.load())
    return catalog
