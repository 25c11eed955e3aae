"""The connections that an endpoint has opened, and those of them that wait to be used again."""

import asyncio
from collections import defaultdict

from gridbatch.model.errors import NetworkError
from gridbatch.net.connection import Connection

_MAX_IDLE_PER_PEER = 32
# Shorter than the time in which firewalls forget a quiet connection without telling either end.
_KEEP_SECONDS = 60.0


class Pool:
    def __init__(self) -> None:
        self._connections: set[Connection] = set()
        self._idle: dict[str, dict[Connection, asyncio.TimerHandle]] = defaultdict(dict)
        self._is_closed = False

    def check_open(self) -> None:
        if self._is_closed:
            raise NetworkError("This program has closed its connection to the cluster.")

    def adopt(self, connection: Connection) -> Connection:
        self._connections.add(connection)
        connection.reading.add_done_callback(lambda _: self._forget(connection))
        return connection

    def take(self, address: str, cluster_id: str | None) -> Connection | None:
        idle = self._idle.get(address)
        while idle:
            connection, expiry = idle.popitem()
            expiry.cancel()
            if connection.is_open and connection.peer.may_join(cluster_id):
                return connection
            connection.close()
        return None

    def put_back(self, connection: Connection) -> None:
        if connection.is_open and len(self._idle[connection.peer_name]) < _MAX_IDLE_PER_PEER:
            expiry = asyncio.get_running_loop().call_later(_KEEP_SECONDS, connection.close)
            self._idle[connection.peer_name][connection] = expiry
        else:
            connection.close()

    async def close(self) -> None:
        self._is_closed = True
        for connection in self._connections:
            connection.close()
        if self._connections:
            await asyncio.wait([connection.reading for connection in self._connections])

    def _forget(self, connection: Connection) -> None:
        self._connections.remove(connection)
        idle = self._idle[connection.peer_name]
        if expiry := idle.pop(connection, None):
            expiry.cancel()
        if not idle:
            del self._idle[connection.peer_name]
