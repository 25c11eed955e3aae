"""The catalog on disk: one SQLite table of rows."""

import contextlib
import logging
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from gridbatch.model import codec
from gridbatch.model.disk import SQLITE_FULL_FLUSH
from gridbatch.model.errors import ProtocolError, StorageError
from gridbatch.storage import durable
from gridbatch.storage.directory import check_format_version
from gridbatch.storage.errors import disk_errors
from gridbatch.storage.namenode.migration import from_format_1
from gridbatch.storage.namenode.rows import Change, ClusterRow, HoldRow, LeaseRow, Row, RowKey

CATALOG_FILE_NAME = "catalog.sqlite3"
CATALOG_FORMAT_VERSION = 2
_SYNCED, _UNSYNCED = "PRAGMA synchronous = FULL", "PRAGMA synchronous = NORMAL"
_JOURNAL_MODE_OFFSET, _NO_LOG = 18, b"\x01"
_ROW_CLASSES = {row_class.__name__: row_class for row_class in Row.__subclasses__()}

log = logging.getLogger(__name__)


class CatalogFile:
    """Its methods block, and must all be called from the thread that opened it."""

    def __init__(self, path: Path, *, syncs_leases: bool = True) -> None:
        """Where the next run ends every lease anyway, what they hold need not be synced."""
        self._path = path
        self._unsynced_rows = () if syncs_leases else (LeaseRow, HoldRow)
        self.unwritten: dict[RowKey, Change] = {}
        """What a full disk has refused, by row. It goes first in the next write that succeeds."""
        with self._errors("open"):
            _discard_foreign_log(path)
            self._database = sqlite3.connect(path)
            try:
                self._prepare()
            except BaseException:
                self._database.close()
                raise

    def load(self) -> Change:
        with self._errors("read"):
            return Change(decode_rows(self._database.execute("SELECT kind, value FROM rows")))

    def cluster(self) -> ClusterRow:
        with self._errors("read"):
            for (value,) in self._database.execute(
                "SELECT value FROM rows WHERE kind = 'ClusterRow'"
            ):
                return codec.decode(ClusterRow, value)
            raise sqlite3.DatabaseError("it is empty")

    def write(self, change: Change) -> None:
        is_unsynced = all(isinstance(r, self._unsynced_rows) for r in (*change.put, *change.delete))
        with self._errors("write"), self._database:
            self._database.execute(_UNSYNCED if is_unsynced and not self.unwritten else _SYNCED)
            for each in (*self.unwritten.values(), change):
                self._execute(each)
        self.unwritten.clear()

    def write_or_defer(self, change: Change) -> None:
        """For a change that a crash may undo, such as a reader's lease."""
        try:
            self.write(change)
        except StorageError as error:
            if not self.unwritten:
                log.error("%s Tables can be read, but not changed.", error)
            self.unwritten |= change.by_row()

    def purge(self) -> None:
        with self._errors("rewrite"):
            durable.purge_database(self._database)

    def copy_with(self, change: Change) -> bytes:
        """Return the content of a catalog file that is this one with a change made."""
        with self._errors("copy"), tempfile.TemporaryDirectory() as folder:
            path = Path(folder, CATALOG_FILE_NAME)
            self._database.execute("VACUUM INTO ?", [str(path)])
            with contextlib.closing(CatalogFile(path)) as copy:
                copy.unwritten |= self.unwritten
                copy.write(change)
                copy._database.execute("PRAGMA journal_mode = DELETE")
            return path.read_bytes()

    def close(self) -> None:
        self._database.close()

    def _execute(self, change: Change) -> None:
        self._database.executemany(
            "DELETE FROM rows WHERE kind = ? AND key = ?", map(_key, change.delete)
        )
        self._database.executemany(
            "INSERT OR REPLACE INTO rows VALUES (?, ?, ?)",
            ((*_key(row), codec.encode(row)) for row in change.put),
        )

    def _prepare(self) -> None:
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        check_format_version(version, CATALOG_FORMAT_VERSION, self._path)
        (verdict,) = self._database.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(f"it is damaged ({verdict})")
        self._database.executescript(f"PRAGMA journal_mode = WAL; {_SYNCED}; {SQLITE_FULL_FLUSH};")
        if version == 0:
            self._database.executescript(
                f"""BEGIN;
                CREATE TABLE rows (kind TEXT, key BLOB, value BLOB, PRIMARY KEY (kind, key))
                    WITHOUT ROWID;
                PRAGMA user_version = {CATALOG_FORMAT_VERSION};
                COMMIT;"""
            )
        elif version == 1:
            with self._database:  # The rows and the number change together, or not at all.
                self._database.execute("BEGIN")
                self._execute(from_format_1(self.load(), time.time_ns() // 1000))
                self._database.execute("PRAGMA user_version = 2")
        durable.sync(self._path.parent)

    @contextlib.contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            with disk_errors(f"{action} the catalog", self._path):
                yield
        except (sqlite3.Error, ProtocolError, KeyError) as error:
            raise StorageError(f"Cannot {action} the catalog {self._path}: {error}.") from error


def encode_rows(rows: Iterable[Row]) -> tuple[tuple[str, bytes], ...]:
    return tuple((type(row).__name__, codec.encode(row)) for row in rows)


def decode_rows(encoded: Iterable[tuple[str, bytes]]) -> list[Row]:
    return [codec.decode(_ROW_CLASSES[kind], value) for kind, value in encoded]


def _discard_foreign_log(path: Path) -> None:
    """SQLite would replay a killed name node's log onto a backup put in its catalog's place.

    A backup's header says that it has no write-ahead log, and a catalog in use never says so.
    """
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if file.read(_JOURNAL_MODE_OFFSET + 1)[_JOURNAL_MODE_OFFSET:] == _NO_LOG:
            path.with_name(f"{path.name}-wal").unlink()


def _key(row: Row) -> tuple[str, bytes]:
    kind, fields = row.key
    return kind, codec.encode(fields)
