"""Serving the status page. This loads aiohttp, so import it only when a page is wanted."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections import deque
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from gridbatch.cluster.master_client import MasterClient
from gridbatch.dashboard.key import read_only_key
from gridbatch.dashboard.observer import Observer
from gridbatch.dashboard.routes import application
from gridbatch.model.errors import UsageError
from gridbatch.net.addresses import join_address, split_address
from gridbatch.net.credentials import Credentials, TlsFiles
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.handshake import HANDSHAKE_SECONDS
from gridbatch.net.shaping import Link
from gridbatch.storage.dfs import Dfs

MAX_CONNECTIONS = 256
_STOP_SECONDS = 0.1

log = logging.getLogger(__name__)
# aiohttp logs a malformed request with a traceback and its text, which may hold the key.
log.addFilter(
    lambda line: not (line.exc_info and isinstance(line.exc_info[1], HttpProcessingError))
)


@contextlib.asynccontextmanager
async def serving_page(
    listen: str, master_address: str, credentials: Credentials
) -> AsyncIterator[str]:
    """Serve the page of a running master, and give the link that opens it."""
    async with contextlib.AsyncExitStack() as stack:
        bound = stack.enter_context(_bind(listen))
        endpoint = Endpoint(credentials, Link())
        stack.push_async_callback(endpoint.close)
        master = MasterClient(endpoint, master_address)
        stack.push_async_callback(master.close)
        dfs = Dfs(endpoint, (await master.hello()).namenode_address, patience_seconds=0)
        observer = Observer(master, dfs, await master.activity())
        stack.push_async_callback(observer.close)
        runner = web.AppRunner(
            application(observer, credentials.token),
            logger=log,
            access_log=None,  # It would hold the key.
            shutdown_timeout=_STOP_SECONDS,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        stack.callback((await _accept(bound, runner, credentials.tls)).close)

        bound_host, port = bound.getsockname()[:2]
        host, _ = split_address(master_address if bound_host in ("0.0.0.0", "::") else listen)
        scheme = "https" if credentials.tls else "http"
        yield f"{scheme}://{join_address(host, port)}/?key={read_only_key(credentials.token)}"


def _bind(listen: str) -> socket.socket:
    host, port = split_address(listen)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(
            f"Cannot serve the status page on {listen}: {error.strerror}. Give another address"
            " with --http, or http= in a program; port 0 is any free one."
        ) from error


async def _accept(
    bound: socket.socket, runner: web.AppRunner, tls: TlsFiles | None
) -> asyncio.Server:
    recent: deque[web.RequestHandler] = deque()

    def new_connection() -> web.RequestHandler:
        """Drop the oldest, so that idle visitors cannot use up the master's descriptors."""
        assert runner.server is not None
        if len(recent) == MAX_CONNECTIONS:
            recent.popleft().force_close()
        recent.append(runner.server())
        return recent[-1]

    return await asyncio.get_running_loop().create_server(
        new_connection,
        sock=bound,
        ssl=_browser_tls(tls) if tls else None,
        ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None,
    )


def _browser_tls(files: TlsFiles) -> ssl.SSLContext:
    """Unlike a node, a browser has no certificate of its own to show."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files.cert, files.key, password="")
    return context
