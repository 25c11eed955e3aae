"""Getting written bytes onto the disk itself."""

import errno
import fcntl
import os

SQLITE_FULL_FLUSH = "PRAGMA fullfsync = ON"
"""Has SQLite sync as `flush_to_disk` does."""
_NOT_OFFERED = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)


def flush_to_disk(descriptor: int) -> None:
    # On macOS, fsync leaves the bytes in the drive's cache, where a power cut loses them.
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in _NOT_OFFERED:  # Some network file systems lack it.
                raise
    os.fsync(descriptor)
