"""What a query and a write share: a database, and a connection that can be interrupted."""

import contextlib
from collections.abc import Iterator

from gridbatch.connectors.databases.address import Address
from gridbatch.connectors.databases.connection import Connection, Dialect
from gridbatch.connectors.databases.postgres import Postgres
from gridbatch.connectors.databases.sqlite import Sqlite
from gridbatch.connectors.external import Interruptible
from gridbatch.model.errors import GridBatchError


class DatabaseClient(Interruptible):
    def __init__(self, uri: object) -> None:
        self._address = Address.of(uri)
        self._dialect: Dialect = Postgres() if self._address.kind == "postgres" else Sqlite()
        self._connections: list[Connection] = []

    @contextlib.contextmanager
    def _connected(
        self, kind: type[GridBatchError], preface: str, *, writes: bool
    ) -> Iterator[Connection]:
        try:
            connection = self._dialect.connect(self._address, writes=writes)
            self._connections.append(connection)
            with contextlib.closing(connection):
                try:
                    yield connection
                finally:
                    self._connections.remove(connection)
        except GridBatchError:
            raise
        except Exception as error:
            error.args = (self._address.scrubbed(str(error).strip()),)
            raise kind(f"{preface}: {error.args[0]}") from None

    def interrupt(self) -> None:
        for connection in list(self._connections):
            connection.interrupt()
