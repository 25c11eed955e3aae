"""Putting a role together from its options, and running it as a process's whole work."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

import uvloop

from gridbatch.cluster.launch.node_options import NodeOptions, Role
from gridbatch.cluster.machine import keep_freed_buffers, raise_file_limit
from gridbatch.cluster.master.server import Master
from gridbatch.cluster.worker.server import Worker
from gridbatch.model.errors import UsageError
from gridbatch.net.addresses import means_this_machine, split_address
from gridbatch.net.credentials import Credentials
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.shaping import Link
from gridbatch.storage.namenode.server import NameNode

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunningNode:
    address: str
    endpoint: Endpoint
    service: NameNode | Master | Worker

    async def serve(self) -> None:
        """Wait until cancelled, or raise the error that the node cannot go on after."""
        raise await self.service.failed()


@contextlib.asynccontextmanager
async def running_node(
    options: NodeOptions, credentials: Credentials
) -> AsyncIterator[RunningNode]:
    """Start a node, waiting for as long as it takes for those that it needs."""
    check_advertised_host(options)
    link = Link(options.link_bytes_per_second, options.peer_bytes_per_second)
    async with contextlib.AsyncExitStack() as stack:
        endpoint = Endpoint(credentials, link)
        stack.push_async_callback(endpoint.close)
        if options.recovers:
            from gridbatch.storage.namenode.recovery import Recovery  # Seldom needed.

            recovery = Recovery(
                endpoint,
                options.data_dir,
                options.dead_after_seconds,
                accepts_loss=options.accepts_loss,
            )
            await recovery.run(options.listen, options.advertise)
        service = _assemble(options, endpoint)
        stack.push_async_callback(service.close)
        yield RunningNode(await service.start(options.listen, options.advertise), endpoint, service)


def check_advertised_host(options: NodeOptions) -> None:
    """Refuse a worker that would join a remote cluster under an address that no peer can use."""
    host, _ = split_address(options.advertise or options.listen, default_port=0)
    if (
        options.role is Role.WORKER
        and means_this_machine(host)
        and not means_this_machine(split_address(options.master)[0])
    ):
        raise UsageError(
            f"The master at {options.master} is remote, so this worker cannot advertise {host}:"
            " other machines cannot reach a loopback or wildcard address. Give --listen an address"
            " of this machine that they can reach, or use --listen 0.0.0.0:PORT with --advertise."
        )


def _assemble(options: NodeOptions, endpoint: Endpoint) -> NameNode | Master | Worker:
    data_dir = Path(options.data_dir).absolute()
    match options.role:
        case Role.NAMENODE:
            return NameNode(
                endpoint,
                data_dir,
                default_chunks=options.chunks,
                default_replicas=options.replicas,
                dead_after_seconds=options.dead_after_seconds,
                inherit_leases=options.resumes_work,
            )
        case Role.MASTER:
            return Master(
                endpoint,
                data_dir,
                options.namenode,
                backup_tasks=options.backup_tasks,
                resumes_jobs=options.resumes_work,
            )
        case Role.WORKER:
            return Worker(
                endpoint,
                data_dir,
                options.master,
                slots=options.slots,
                memory_bytes=options.memory_bytes,
                rack=options.rack,
                debug=options.debug,
            )


def run_node(
    options: NodeOptions,
    credentials: Credentials,
    on_ready: Callable[[str], object],
    companion: Callable[[str], AbstractAsyncContextManager[object]] = contextlib.nullcontext,
) -> None:
    """Run a node in this process until it is signalled.

    `on_ready` gets its address. So does `companion`, which runs for as long as the node serves.
    """

    async def serve() -> None:
        async with running_node(options, credentials) as node, companion(node.address):
            on_ready(node.address)
            await node.serve()

    raise_file_limit()
    keep_freed_buffers()
    run_until_signalled(serve)


def run_until_signalled(serve: Callable[[], Awaitable[None]]) -> None:
    """Run `serve` on uvloop. SIGINT or SIGTERM cancels it, and a second one ends the process."""

    async def main() -> None:
        loop, serving = asyncio.get_running_loop(), asyncio.ensure_future(serve())

        def stop() -> None:
            log.info("Stopping")
            serving.cancel()
            for number in _STOP_SIGNALS:
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)

        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, stop)
        with contextlib.suppress(asyncio.CancelledError):
            await serving

    uvloop.run(main())


def log_to_stderr(name: str, level: int | str) -> None:
    logging.basicConfig(level=level, format=f"%(asctime)s {name} %(levelname)s %(message)s")
