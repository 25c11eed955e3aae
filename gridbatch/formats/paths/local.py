"""This machine's files. pyarrow's file system would fail on a name that is not UTF-8."""

import errno
import os
import stat

import pyarrow as pa

from gridbatch.formats.paths.entries import Entry, FileChangedError


class LocalStore:
    def find(self, path: str) -> Entry | None:
        try:
            status = os.stat(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise
        if stat.S_ISREG(status.st_mode):
            return Entry(path, "file", status.st_size, str(status.st_mtime_ns))
        return Entry(path, "folder" if stat.S_ISDIR(status.st_mode) else "pipe")

    def children(self, folder: str) -> list[Entry]:
        paths = (os.path.join(folder, name) for name in os.listdir(folder))
        return [self.find(path) or Entry(path, "broken link") for path in paths]

    def open(self, file: Entry) -> pa.NativeFile:
        found = self.find(file.path)
        if found is None:
            raise FileNotFoundError(file.path)
        if found != file:
            raise FileChangedError
        return pa.OSFile(os.fsencode(file.path))
