"""What this machine has, and what this process uses of it."""

import contextlib
import gc
import math
import os
import re
import resource
import sys
from collections.abc import Iterator

from gridbatch.cluster import cgroups
from gridbatch.model.units import KIB, MIB

_MEMORY_SHARE = 0.5
_KEPT_BUFFER_BYTES = 8 * MIB
_MACOS_OPEN_MAX = 10_240


def usable_cores() -> int:
    if sys.platform == "linux":
        return math.ceil(min([len(os.sched_getaffinity(0)), *cgroups.core_limits()]))
    return os.cpu_count() or 1


def default_memory_bytes() -> int:
    """Half: the rest is for the page cache, and for what users' functions allocate."""
    num_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return int(min([num_bytes, *cgroups.memory_limits_bytes()]) * _MEMORY_SHARE)


def raise_file_limit() -> None:
    """Each exchange with each peer has a connection. The usual 1,024 files, or 256, are too few."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    except (ValueError, OSError):  # macOS refuses its own "unlimited".
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, _MACOS_OPEN_MAX), most))


def resident_bytes(pid: int) -> int:
    try:
        return int(_read(f"/proc/{pid}/statm").split()[1]) * resource.getpagesize()
    except OSError:  # It has ended, or this is not Linux.
        return 0


def keep_freed_buffers() -> None:
    """Stop glibc from returning each large buffer to the kernel, only to fault it in again.

    Once it has freed one block this large, it keeps up to twice as much for reuse.
    """
    bytes(_KEPT_BUFFER_BYTES)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For imports, which make many objects and little garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def reset_peak_memory() -> None:
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", 0) as file:
        file.write(b"5")  # Only Linux can.


def peak_memory_bytes() -> int:
    if sys.platform == "linux":
        # getrusage would also count what the parent held when it started this process.
        peaks = re.findall(rb"VmHWM:\s*(\d+)", _read("/proc/self/status"))
        return sum(map(int, peaks)) * KIB
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _read(path: str) -> bytes:
    """Unbuffered, which halves what each task pays for its figures."""
    with open(path, "rb", 0) as file:
        return file.read()
