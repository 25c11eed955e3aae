"""The limits that Linux's control groups put on this process: a container's, or a service's."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

OWN_PROCESS = Path("/proc/self")
_UNLIMITED = ("max", "-1")


def core_limits() -> Iterator[float]:
    for group in _groups("cpu"):
        if quota := _limit(group, "cpu.max") or _limit(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        ):
            yield quota[0] / quota[1]


def memory_limits_bytes() -> Iterator[int]:
    for group in _groups("memory"):
        # Above memory.high a process is not killed, but it is slowed almost to a halt.
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            yield from _limit(group, name)


def _limit(group: Path, *names: str) -> list[int]:
    """The numbers in these files. There are none if the group sets no such limit."""
    with contextlib.suppress(OSError):
        words = [word for name in names for word in (group / name).read_text().split()]
        if words and words[0] not in _UNLIMITED:
            return list(map(int, words))
    return []


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of all that are in sight above it."""
    try:
        memberships, mounts = (
            (OWN_PROCESS / name).read_text(errors="surrogateescape").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:  # This is not Linux.
        return
    own_paths = {}
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers or controller in controllers.split(","):
            own_paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for words in (line.split(" ") for line in mounts):
        # A container's mount shows only the part of the tree below `root`.
        root, mount_point, kind, options = *words[3:5], words[-3], words[-1].split(",")
        if kind in own_paths and (kind == "cgroup2" or controller in options):
            root = root.replace(r"\134", "\\")  # The names that systemd gives hold backslashes.
            for group in (own_paths[kind], *own_paths[kind].parents):
                if group.is_relative_to(root):
                    yield mount_point / Path(group.relative_to(root))
