"""The folder that holds the data directories of several nodes on one machine."""

import asyncio
import contextlib
import fcntl
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from gridbatch.cluster.launch.node_options import Role
from gridbatch.model.errors import StorageError
from gridbatch.model.values import value
from gridbatch.storage import durable

_ADDRESS_POLL_SECONDS = 0.05
_ADDRESS_POLLS = 200
_HOLDER_FILE_NAME = "gridbatch.holder"


class FolderIsSharedError(StorageError):
    """A shared engine holds the folder, and can be joined."""


@value
class Holder:
    pid: str = ""
    address: str = ""
    """Its master's. Empty while it starts or stops."""
    door: str = ""
    """Where programs join it, if it is a shared engine."""
    user_id: str = ""


def read_holder(folder: Path) -> Holder | None:
    """Return who has the folder, if any living process has."""
    with contextlib.suppress(OSError), (folder / _HOLDER_FILE_NAME).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return Holder(*file.read().split(" ")[:4])
    return None


def node_dir(folder: Path, role: Role, number: int = 0) -> Path:
    return folder / (f"{role}-{number}" if role is Role.WORKER else role)


@contextlib.contextmanager
def claim_node_dir(folder: Path, role: Role) -> Iterator[Path]:
    """Give a role its directory. A worker takes the first that no running worker has."""
    if role is not Role.WORKER:
        yield node_dir(folder, role)
        return
    for number in itertools.count():
        path = node_dir(folder, role, number)
        if (descriptor := _try_lock(path.with_suffix(".claim"))) is not None:
            with open(descriptor, "rb"):
                yield path
            return


class ClusterFolder:
    """Holds the folder of an embedded or local cluster, and tells later comers who has it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        self._holder_file = self.path / _HOLDER_FILE_NAME
        paths = [node_dir(self.path, role) for role in Role]
        self._absent_dirs = [path for path in paths if not os.path.lexists(path)]
        self._absent_folders = [
            folder for folder in (self.path, *self.path.parents) if not os.path.lexists(folder)
        ]

    async def __aenter__(self) -> Self:
        for polls_left in reversed(range(_ADDRESS_POLLS)):
            if (descriptor := _try_lock(self._holder_file)) is not None:
                break
            self._refuse_if_known(must_know=not polls_left)
            await asyncio.sleep(_ADDRESS_POLL_SECONDS)  # The holder is starting or stopping.
        assert descriptor is not None
        self._descriptor = descriptor
        # Another program may have come and gone since the first look.
        self._absent_dirs = [path for path in self._absent_dirs if not os.path.lexists(path)]
        try:
            self.publish("")
        except StorageError:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # One that stays is harmless without its lock.
            self._holder_file.unlink()
        os.close(self._descriptor)
        with contextlib.suppress(OSError):  # It is not empty.
            for folder in self._absent_folders:
                folder.rmdir()

    @property
    def is_new(self) -> bool:
        return node_dir(self.path, Role.NAMENODE) in self._absent_dirs

    def worker_dirs(self) -> list[Path]:
        """Return the workers' directories that are here, or else the first one to make."""
        return sorted(self.path.glob(f"{Role.WORKER}-*[0-9]")) or [node_dir(self.path, Role.WORKER)]

    def publish(self, address: str, door: str = "") -> None:
        with _explained(self.path):
            self._holder_file.write_text(f"{os.getpid()} {address} {door} {os.geteuid()}")

    def discard_new_dirs(self) -> None:
        for path in self._absent_dirs:
            shutil.rmtree(path, ignore_errors=True)

    def _refuse_if_known(self, *, must_know: bool) -> None:
        holder = read_holder(self.path) or Holder()
        if holder.door:
            advice = "That is a shared engine, which stops when its last program has left."
        elif holder.address:
            advice = (
                f"To share its cluster, connect to {holder.address} (--address, or"
                " GRIDBATCH_ADDRESS), or start it with shared=True (or GRIDBATCH_SHARED=1)."
            )
        elif must_know:
            advice = "It is not serving now."
        else:
            return
        raise (FolderIsSharedError if holder.door else StorageError)(
            f"The data folder {self.path} is in use by process {holder.pid}. {advice}"
            " To work apart, choose another folder (--data-dir, or GRIDBATCH_DATA_DIR)."
        )


def _try_lock(path: Path) -> int | None:
    """Return a descriptor that holds the file's lock, or None if another has it."""
    with _explained(path.parent):
        durable.make_directory(path.parent)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A lock on a file that its last holder has just removed would exclude nobody.
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
    os.close(descriptor)
    return None


@contextlib.contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot use {folder} as a data folder: {error.strerror}.") from error
