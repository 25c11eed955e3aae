"""File operations that survive a power cut once they return. All of them block."""

import os
import sqlite3
from pathlib import Path

from gridbatch.model.disk import flush_to_disk
from gridbatch.model.ids import new_id


def sync(path: Path) -> None:
    """Flush a file's bytes, or a directory's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush_to_disk(descriptor)
    finally:
        os.close(descriptor)


def make_directory(path: Path) -> None:
    if not path.parent.exists():
        make_directory(path.parent)
    if not path.is_dir():
        path.mkdir(exist_ok=True)
        sync(path.parent)


def replace_file(path: Path, content: bytes, draft: Path | None = None) -> None:
    """Leave either the whole of the old file or the whole of the new one."""
    draft = draft or path.with_name(f".{path.name}.{new_id()}")
    try:
        draft.write_bytes(content)
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def purge_database(database: sqlite3.Connection) -> None:
    """Rewrite a database and empty its log, so that its files keep nothing of deleted rows."""
    database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
