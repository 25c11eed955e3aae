"""What a disk would hold after a power cut: only the bytes and the names that were synced."""

import os
import stat
import threading
from pathlib import Path

from gridbatch.storage.namenode.catalog_file import CatalogFile

_SQLITE_FULL = 2


class Disk:
    """Watches the syncs under a folder, and keeps an image of the disk after each one.

    An image maps a relative path to a file's bytes, or to None for a directory.
    """

    def __init__(self, root: Path, monkeypatch, describe_moment):
        self.images: list[tuple[object, dict[str, bytes | None]]] = []
        self._describe_moment = describe_moment
        self._root = root.stat().st_ino
        self._synced: dict[int, bytes | dict[str, int]] = {self._root: {}}
        self._descriptors: list[int] = []
        self._lock = threading.RLock()
        fsync, write = os.fsync, CatalogFile.write

        def watched_fsync(descriptor):
            fsync(descriptor)
            with self._lock:
                self._sync(descriptor)
                self.cut()

        def watched_write(catalog, change):
            # SQLite syncs out of Python's sight. In this mode it does so before a commit returns.
            write(catalog, change)
            if catalog._database.execute("PRAGMA synchronous").fetchone()[0] >= _SQLITE_FULL:
                with self._lock:
                    for path in (catalog._path, Path(f"{catalog._path}-wal")):
                        self._sync(self._open(path))
                    self.cut()

        monkeypatch.setattr(os, "fsync", watched_fsync)
        monkeypatch.setattr(CatalogFile, "write", watched_write)

    def cut(self):
        with self._lock:
            image = (self._describe_moment(), dict(self._walk(self._root, "")))
            if image not in self.images[-1:]:
                self.images.append(image)

    def close(self):
        for descriptor in self._descriptors:
            os.close(descriptor)

    def _open(self, path, directory=None):
        # Kept open, so that the file's inode number is not given to another.
        self._descriptors.append(os.open(path, os.O_RDONLY, dir_fd=directory))
        return self._descriptors[-1]

    def _sync(self, descriptor):
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            self._synced[status.st_ino] = dict(self._entries(descriptor))
        else:
            self._descriptors.append(os.dup(descriptor))
            self._synced[status.st_ino] = os.pread(descriptor, status.st_size, 0)

    def _entries(self, directory):
        for name in os.listdir(directory):
            try:
                status = os.fstat(self._open(name, directory))
            except FileNotFoundError:
                continue
            self._synced.setdefault(status.st_ino, {} if stat.S_ISDIR(status.st_mode) else b"")
            yield name, status.st_ino

    def _walk(self, directory, prefix):
        for name, inode in self._synced[directory].items():
            content = self._synced[inode]
            yield prefix + name, None if isinstance(content, dict) else content
            if isinstance(content, dict):
                yield from self._walk(inode, f"{prefix}{name}/")


def unpack(image, folder: Path):
    folder.mkdir()
    for name, content in image.items():
        (folder / name).mkdir() if content is None else (folder / name).write_bytes(content)
