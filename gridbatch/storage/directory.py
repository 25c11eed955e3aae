"""A node's data directory: its lock, its format version and the cluster that it belongs to."""

import fcntl
import json
import os
import threading
from pathlib import Path
from typing import Any, Self

from gridbatch.model.errors import StorageError, VersionError
from gridbatch.model.ids import new_id
from gridbatch.storage import durable
from gridbatch.storage.errors import disk_errors

DIRECTORY_FORMAT_VERSION = 1
_NODE_ID_DIGITS = 10


def check_format_version(found: int, known: int, path: Path | str) -> None:
    if found > known:
        raise VersionError(
            f"{path} is in format version {found}, and this gridbatch reads up to version {known}."
            " Upgrade gridbatch. Nothing was changed."
        )


class DataDirectory:
    """Holds a directory for one process from construction until `close`. Its methods block."""

    def __init__(self, path: Path | str, role: str) -> None:
        self.path = Path(path).absolute()
        self._identity_path = self.path / "identity.json"
        self._remembering = threading.Lock()
        with disk_errors("use the data directory", self.path):
            durable.make_directory(self.path)
            self._lock = (self.path / "lock").open("a+")
            try:
                self._take_lock()
                self._identity = self._read_identity(role)
                if not self._identity_path.exists():
                    self.remember()
            except BaseException:
                self.close()
                raise

    @property
    def node_id(self) -> str:
        return str(self._identity["node_id"])

    @property
    def cluster_id(self) -> str | None:
        return self.recall("cluster_id")

    def join_cluster(self, cluster_id: str) -> None:
        """Bind the directory to a cluster for good, or check that it is bound to this one."""
        if self.cluster_id is None:
            self.remember(cluster_id=cluster_id)
        elif self.cluster_id != cluster_id:
            raise StorageError(
                f"{self.path} belongs to cluster {self.cluster_id}, but the name node's catalog is"
                f" that of cluster {cluster_id}. Start the name node on its own data directory,"
                " or on an empty one with --recover. Nothing was changed."
            )

    def recall(self, fact: str) -> str | None:
        value = self._identity.get(fact)
        return None if value is None else str(value)

    def remember(self, **facts: str) -> None:
        with self._remembering, disk_errors("write", self._identity_path):
            identity = self._identity | facts
            durable.replace_file(self._identity_path, json.dumps(identity, indent=2).encode())
            self._identity = identity

    def close(self) -> None:
        self._lock.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.seek(0)
            raise StorageError(
                f"The data directory {self.path} is in use by process {self._lock.read().strip()}."
            ) from None
        # Overwritten in place, which needs no new block, so that a node starts on a full disk.
        with (self.path / "lock").open("r+") as holder:
            holder.write(f"{os.getpid():<10}\n")

    def _read_identity(self, role: str) -> dict[str, Any]:
        if not self._identity_path.exists():
            node_id = new_id()[:_NODE_ID_DIGITS]
            return {"format_version": DIRECTORY_FORMAT_VERSION, "role": role, "node_id": node_id}
        try:
            identity: dict[str, Any] = json.loads(self._identity_path.read_bytes())
            check_format_version(identity["format_version"], DIRECTORY_FORMAT_VERSION, self.path)
            owner, _ = identity["role"], identity["node_id"]
        except (ValueError, KeyError, TypeError) as error:
            raise StorageError(f"{self._identity_path} is damaged: {error!r}.") from error
        if owner != role:
            raise StorageError(f"{self.path} is the data directory of a {owner}, not of a {role}.")
        return identity
