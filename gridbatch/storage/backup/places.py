"""Where a backup lies: a folder, or a prefix in S3. A file appears there whole, or not at all.

Every method blocks, and fails with an OSError.
"""

import abc
import contextlib
import shutil
import tempfile
from pathlib import Path

from gridbatch.formats.paths.locations import Location
from gridbatch.formats.s3.server import S3Server
from gridbatch.formats.s3.upload import Upload
from gridbatch.model.errors import UsageError
from gridbatch.model.units import MIB
from gridbatch.storage import durable
from gridbatch.storage.backup.manifest import MANIFEST_NAME, Manifest
from gridbatch.storage.datanode.replica_store import file_pair

SEGMENTS = "segments"
_STAGING_PREFIX = ".gridbatch-incoming-"
_COPY_BYTES = 8 * MIB


def names_of(segment: str) -> tuple[str, str]:
    """A segment's two files, as `file_pair` gives them."""
    records, checksums = file_pair(Path(SEGMENTS, f"{segment}.parquet"))
    return str(records), str(checksums)


class Place(abc.ABC):
    def __init__(self, location: Location) -> None:
        self._location = location

    @staticmethod
    def at(path: str) -> "Place":
        location = Location.of(path)
        return _Bucket(location, location.s3) if location.s3 else _Folder(location)

    def __str__(self) -> str:
        return str(self._location)

    def manifest(self) -> Manifest | None:
        entry = self._location.store.find(self._path(MANIFEST_NAME))
        if entry is None:
            return None
        with self._location.store.open(entry) as file:
            return Manifest.decode(file.read(), f"{self}/{MANIFEST_NAME}")

    def sizes(self) -> dict[str, int]:
        """Those of the files under `segments/`, by name."""
        entries = self._location.store.children(self._path(SEGMENTS))
        return {f"{SEGMENTS}/{entry.name}": entry.num_bytes for entry in entries}

    @abc.abstractmethod
    def prepare(self) -> Path | None:
        """Make ready for writing, and return where new files should wait, if it matters."""

    def staging(self, parent: Path | None = None) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory("", _STAGING_PREFIX, parent, ignore_cleanup_errors=True)

    @abc.abstractmethod
    def move_in(self, source: Path, name: str) -> None: ...

    @abc.abstractmethod
    def flush(self) -> None:
        """Make what has been moved in outlast a power cut."""

    @abc.abstractmethod
    def fetch(self, name: str, staging: Path) -> Path:
        """Return a file to read. It is in `staging` if it had to be copied."""

    @abc.abstractmethod
    def delete(self, name: str) -> None: ...

    def _path(self, name: str) -> str:
        return f"{self._location.path}/{name}"


class _Folder(Place):
    def manifest(self) -> Manifest | None:
        if Path(self._location.path).is_file():
            raise UsageError(
                f"{self} is a file, and a full backup is a folder. A backup of the catalog alone"
                " is restored by starting the name node on it."
            )
        return super().manifest()

    def prepare(self) -> Path:
        folder = Path(self._location.path)
        durable.make_directory(folder / SEGMENTS)
        for abandoned in folder.glob(f"{_STAGING_PREFIX}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        return folder

    def move_in(self, source: Path, name: str) -> None:
        durable.sync(source)
        source.replace(self._path(name))

    def flush(self) -> None:
        durable.sync(Path(self._path(SEGMENTS)))
        durable.sync(Path(self._location.path))

    def fetch(self, name: str, staging: Path) -> Path:
        return Path(self._path(name))

    def delete(self, name: str) -> None:
        Path(self._path(name)).unlink(missing_ok=True)


class _Bucket(Place):
    def __init__(self, location: Location, server: S3Server) -> None:
        super().__init__(location)
        self._server = server

    def prepare(self) -> None:
        return None

    def move_in(self, source: Path, name: str) -> None:
        upload = Upload(self._server, self._path(name))
        try:
            with source.open("rb") as file:
                shutil.copyfileobj(file, upload, _COPY_BYTES)
            upload.commit()
        except BaseException:
            with contextlib.suppress(OSError):
                upload.abort()
            raise
        source.unlink()

    def flush(self) -> None:
        """An object is durable once it has appeared."""

    def fetch(self, name: str, staging: Path) -> Path:
        store, path = self._location.store, staging / Path(name).name
        if entry := store.find(self._path(name)):  # One that is missing shows when it is read.
            with store.open(entry) as source, path.open("wb") as file:
                shutil.copyfileobj(source, file, _COPY_BYTES)
        return path

    def delete(self, name: str) -> None:
        self._server.request("delete_object", self._path(name))
