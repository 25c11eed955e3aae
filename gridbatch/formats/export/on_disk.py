"""An export to a disk: written under a hidden name beside its own, synced, then renamed."""

import io
import os
import shutil
import stat
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from gridbatch.formats.export.destinations import Attempt, Receipt, SharedDestination, check_free
from gridbatch.formats.paths.locations import Location
from gridbatch.model.disk import flush_to_disk
from gridbatch.model.errors import ExportError
from gridbatch.model.ids import new_id


def _sync_folder(folder: str | Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        flush_to_disk(descriptor)
    finally:
        os.close(descriptor)


def _close_synced(file: io.BufferedIOBase) -> None:
    with file:
        file.flush()
        flush_to_disk(file.fileno())


class DiskDestination(SharedDestination):
    def __init__(self, location: Location, is_folder: bool, replaces: bool) -> None:
        self._location, self._is_folder, self._replaces = location, is_folder, replaces
        self._path = Path(os.path.realpath(location.path))
        self._draft = self._path.with_name(f".gridbatch-{new_id()}.tmp")
        self._attempts = self._draft.with_suffix(".attempts")
        self._file: io.BufferedIOBase = io.BytesIO()
        if not self._path.parent.is_dir():
            raise ExportError(f"{location} cannot be written: {self._path.parent} is not a folder.")
        if not os.access(self._path.parent, os.W_OK | os.X_OK):
            raise ExportError(f"{location} cannot be written: its folder is read-only.")
        check_free(location, is_folder, replaces)

    def open_file(self, name: str) -> io.BufferedIOBase:
        self._file = (self._place_for(name) if self._is_folder else self._draft).open("xb")
        if self._path.is_file() and not self._is_folder:
            self._draft.chmod(stat.S_IMODE(self._path.stat().st_mode))
        return self._file

    def _place_for(self, name: str) -> Path:
        (self._draft / name).parent.mkdir(parents=True, exist_ok=True)
        return self._draft / name

    def finish_file(self) -> None:
        _close_synced(self._file)

    def share(self) -> Callable[[], Attempt]:
        self._attempts.mkdir()
        # The workers may be other users, and those who can write beside it can write in it.
        self._attempts.chmod(stat.S_IMODE(self._path.parent.stat().st_mode))
        return partial(_DiskAttempt, self._attempts)

    def accept(self, receipts: Sequence[Receipt]) -> None:
        for name, written in receipts:
            (self._attempts / written).rename(self._place_for(name))

    def publish(self) -> None:
        for folder, _, _ in os.walk(self._draft):
            _sync_folder(folder)
        check_free(self._location, self._is_folder, self._replaces)
        if self._is_folder and self._path.exists():
            self._swap()
        else:
            self._draft.replace(self._path)
        _sync_folder(self._path.parent)
        shutil.rmtree(self._attempts, ignore_errors=True)

    def _swap(self) -> None:
        self._draft.chmod(stat.S_IMODE(self._path.stat().st_mode))
        earlier = self._path.rename(self._draft.with_suffix(".old"))
        try:
            self._draft.rename(self._path)
        except BaseException:
            earlier.rename(self._path)
            raise
        shutil.rmtree(earlier, ignore_errors=True)

    def discard(self) -> None:
        if self._is_folder:
            shutil.rmtree(self._draft, ignore_errors=True)
            shutil.rmtree(self._attempts, ignore_errors=True)
        else:
            self._draft.unlink(missing_ok=True)
        self._file.close()


class _DiskAttempt(Attempt):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._file: io.BufferedIOBase = io.BytesIO()
        if not folder.is_dir():
            raise ExportError(
                f"A worker does not see the client's {folder.parent}. For on_workers=True,"
                " every machine must have that folder under that path."
            )

    def open_file(self, name: str) -> io.BufferedIOBase:
        self.receipts.append((name, new_id()))
        self._file = (self._folder / self.receipts[-1][1]).open("xb")
        return self._file

    def finish_file(self) -> None:
        _close_synced(self._file)

    def discard(self) -> None:
        self._file.close()
        for _, written in self.receipts:
            (self._folder / written).unlink(missing_ok=True)
