"""Where an export's files go, such that it appears whole or not at all."""

import abc
import contextlib
import io
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from gridbatch.formats.paths.locations import (
    STANDARD_STREAM,
    STARTED_MARKER,
    SUCCESS_MARKER,
    Location,
)
from gridbatch.formats.s3 import server as s3_server
from gridbatch.formats.s3.server import S3Server
from gridbatch.formats.s3.store import S3Store
from gridbatch.formats.s3.upload import Upload
from gridbatch.model.disk import flush_to_disk
from gridbatch.model.errors import ExportError
from gridbatch.model.ids import new_id


class Destination(abc.ABC):
    """Making one only checks it. Nothing is written before `open_file`."""

    @abc.abstractmethod
    def open_file(self, name: str) -> io.BufferedIOBase:
        """Start a file. Its name counts only in a folder."""

    @abc.abstractmethod
    def finish_file(self) -> None: ...

    @abc.abstractmethod
    def publish(self) -> None: ...

    @abc.abstractmethod
    def discard(self) -> None: ...


def is_stream(path: str) -> bool:
    """Standard output, a pipe or a device, which can only be written in place."""
    if path in (STANDARD_STREAM, "/dev/stdout"):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def find_destination(path: str, is_folder: bool) -> Destination:
    if is_stream(path):
        return _Stream(path)
    location = Location.of(path)
    return _S3(location, location.s3, is_folder) if location.s3 else _Local(location, is_folder)


def _check_free(location: Location, is_folder: bool) -> None:
    found = location.find()
    if found and is_folder:
        raise ExportError(
            f"{location} already exists, and a folder export must be new. Remove it, or give a"
            " name with an ending such as .parquet or .csv to replace one file."
        )
    if found and found.kind == "folder":
        raise _folder_in_the_way(location)


def _folder_in_the_way(location: Location) -> ExportError:
    return ExportError(f"{location} is a folder, so a file cannot be written in its place.")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        flush_to_disk(descriptor)
    finally:
        os.close(descriptor)


class _Stream(Destination):
    def __init__(self, path: str) -> None:
        self._path = path
        self._file: io.BufferedIOBase | None = None

    def open_file(self, name: str) -> io.BufferedIOBase:
        if self._path in (STANDARD_STREAM, "/dev/stdout"):
            sys.stdout.flush()
            return sys.stdout.buffer  # type: ignore[return-value]
        self._file = open(self._path, "wb")  # noqa: SIM115
        return self._file

    def finish_file(self) -> None:
        (self._file or sys.stdout.buffer).flush()

    def publish(self) -> None:
        self.discard()

    def discard(self) -> None:
        if self._file is not None:
            self._file.close()


class _Local(Destination):
    """Written under a hidden name beside its own, synced, then renamed."""

    def __init__(self, location: Location, is_folder: bool) -> None:
        self._location, self._is_folder = location, is_folder
        self._path = Path(os.path.realpath(location.path))
        self._draft = self._path.with_name(f".gridbatch-{new_id()}.tmp")
        self._file: io.BufferedIOBase = io.BytesIO()
        if not self._path.parent.is_dir():
            raise ExportError(f"{location} cannot be written: {self._path.parent} is not a folder.")
        if not os.access(self._path.parent, os.W_OK | os.X_OK):
            raise ExportError(f"{location} cannot be written: its folder is read-only.")
        _check_free(location, is_folder)

    def open_file(self, name: str) -> io.BufferedIOBase:
        if self._is_folder:
            self._draft.mkdir(exist_ok=True)
        self._file = (self._draft / name if self._is_folder else self._draft).open("xb")
        if self._path.is_file() and not self._is_folder:
            self._draft.chmod(stat.S_IMODE(self._path.stat().st_mode))
        return self._file

    def finish_file(self) -> None:
        with self._file:
            self._file.flush()
            flush_to_disk(self._file.fileno())

    def publish(self) -> None:
        if self._is_folder:
            _sync_folder(self._draft)
        _check_free(self._location, self._is_folder)
        self._draft.replace(self._path)
        _sync_folder(self._path.parent)

    def discard(self) -> None:
        if self._is_folder:
            shutil.rmtree(self._draft, ignore_errors=True)
        else:
            self._draft.unlink(missing_ok=True)
        self._file.close()


class _S3(Destination):
    """S3 cannot rename, so a folder gets one marker before its first file, one after its last."""

    def __init__(self, location: Location, server: S3Server, is_folder: bool) -> None:
        self._location, self._server, self._is_folder = location, server, is_folder
        self._upload: Upload | None = None
        self._written: list[str] = []
        """The folder's objects. A request that seemed to fail may still have made one."""
        self._may_land_late = False
        if is_folder:
            _check_free(location, is_folder)
            return
        # One object needs no right but that to write it.
        with contextlib.suppress(PermissionError):
            if "/" not in location.path or S3Store(server).is_folder(location.path):
                raise _folder_in_the_way(location)

    def open_file(self, name: str) -> io.BufferedIOBase:
        path = self._location.path
        if self._is_folder:
            if not self._written:
                self._mark(STARTED_MARKER)
            path = f"{path}/{name}"
            self._written.append(path)
        self._upload = Upload(self._server, path)
        return self._upload

    def _mark(self, marker: str) -> None:
        self._written.append(f"{self._location.path}/{marker}")
        with self._watching_for_timeouts():
            self._server.request("put_object", self._written[-1])

    @contextlib.contextmanager
    def _watching_for_timeouts(self) -> Iterator[None]:
        """An attempt that was given up on may yet take effect, even after a later one has."""
        deadline = time.monotonic() + s3_server.SILENCE_TIMEOUT_SECONDS
        try:
            yield
        finally:
            self._may_land_late |= time.monotonic() >= deadline

    def finish_file(self) -> None:
        assert self._upload is not None
        with self._watching_for_timeouts():
            self._upload.commit()

    def publish(self) -> None:
        if self._is_folder:
            self._mark(SUCCESS_MARKER)

    def discard(self) -> None:
        if self._upload is not None:
            with contextlib.suppress(OSError):
                self._upload.abort()
        # Last to first, stopping at a failure: what is left is whole, or is marked as unfinished.
        for path in reversed(self._written):
            # In a folder that had been cleared, a late part would pass for the whole export.
            if path.endswith(f"/{SUCCESS_MARKER}") or not self._may_land_late:
                self._server.request("delete_object", path)
