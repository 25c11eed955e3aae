"""The errors particular to storage."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from gridbatch.model.errors import ConflictError, StorageError


class DamagedSegmentError(StorageError):
    """A replica is missing or fails its checksums. Another replica may be intact."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


class LeaseExpiredError(StorageError):
    """A lease was not renewed in time, so what it held may be gone."""


class SupersededError(StorageError):
    """A worker has promised to obey a name node of a later generation."""


class OutdatedChangeError(ConflictError):
    """A table changed under a change to it, which would succeed if it were planned again."""


class TableInUseError(ConflictError):
    """A lease holds a version of a table that is to be erased from."""


@contextlib.contextmanager
def disk_errors(action: str, path: Path | str) -> Iterator[None]:
    """Turn a disk's refusal into "Cannot <action> <path>: <cause>."."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot {action} {path}: {error.strerror or error}.") from error
