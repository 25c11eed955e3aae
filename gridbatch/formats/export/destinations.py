"""Where an export's files go, such that it appears whole or not at all."""

import abc
import io
import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path

from pyarrow import fs

from gridbatch.formats.paths.locations import (
    STANDARD_STREAM,
    STARTED_MARKER,
    SUCCESS_MARKER,
    Location,
)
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
    return _S3(location, is_folder) if location.s3 else _Local(location, is_folder)


def _check_free(location: Location, is_folder: bool) -> None:
    found = location.info().type
    if is_folder and found != fs.FileType.NotFound:
        raise ExportError(
            f"{location} already exists, and a folder export must be new. Remove it, or give a"
            " name with an ending such as .parquet or .csv to replace one file."
        )
    if found == fs.FileType.Directory:
        raise ExportError(f"{location} is a folder, so a file cannot be written in its place.")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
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
            os.fsync(self._file.fileno())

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
    """Each file is uploaded once it is complete, since pyarrow cannot call an upload off.

    S3 cannot rename, so a folder gets one marker before its first file and another after its last.
    """

    def __init__(self, location: Location, is_folder: bool) -> None:
        self._location, self._is_folder = location, is_folder
        self._spools: list[tempfile._TemporaryFileWrapper[bytes]] = []
        self._key = location.path
        self._uploaded: list[str] = []
        bucket = location.at(location.path.partition("/")[0])
        if bucket.info().type == fs.FileType.NotFound:
            raise ExportError(f"{location} cannot be written: there is no bucket {bucket}.")
        _check_free(location, is_folder)

    def open_file(self, name: str) -> io.BufferedIOBase:
        if self._is_folder:
            if not self._uploaded:
                self._mark(STARTED_MARKER)
            self._key = f"{self._location.path}/{name}"
        self._spools = [tempfile.NamedTemporaryFile(prefix="gridbatch-")]  # noqa: SIM115
        return self._spools[0].file  # type: ignore[return-value]

    def _mark(self, marker: str) -> None:
        self._uploaded.append(f"{self._location.path}/{marker}")
        self._location.filesystem.open_output_stream(self._uploaded[-1]).close()

    def finish_file(self) -> None:
        if self._is_folder:
            self._uploaded.append(self._key)
        with self._spools.pop() as spool:
            spool.flush()
            fs.copy_files(
                spool.name,
                self._key,
                source_filesystem=fs.LocalFileSystem(),
                destination_filesystem=self._location.filesystem,
                use_threads=False,
            )

    def publish(self) -> None:
        if self._is_folder:
            self._mark(SUCCESS_MARKER)

    def discard(self) -> None:
        for spool in self._spools:
            spool.close()
        if self._uploaded:
            self._location.filesystem.delete_dir(self._location.path)
