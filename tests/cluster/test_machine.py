"""Control groups, as trees of files like the kernel's, and what differs on macOS, imitated."""

import errno
import fcntl
import os
import resource

import pytest

from gridbatch.cluster import cgroups, machine
from gridbatch.cluster.master.job_store import JobStore
from gridbatch.model.units import MIB
from gridbatch.storage import durable
from gridbatch.storage.namenode.catalog_file import CatalogFile

V1 = ["/ {0}/cpu rw - cgroup cgroup rw,cpu,cpuacct", "/ {0}/memory rw - cgroup cgroup rw,memory"]
V2 = ["/ {0} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"]
V1_UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("memberships", "mounts", "files", "slots", "memory_mib"),
    [
        pytest.param(
            ["0::/"], V2, {"cpu.max": "150000 100000", "memory.max": 64 * MIB}, 2, 32, id="v2"
        ),
        pytest.param(
            ["0::/a/b/c"],
            V2,
            {
                "a/cpu.max": "300000 100000",
                "a/memory.max": 128 * MIB,
                "a/b/cpu.max": "max 100000",
                "a/b/memory.high": 96 * MIB,
                "a/b/c/cpu.max": "800000 100000",
                "a/b/c/memory.max": "max",
                "a/other/memory.max": MIB,
            },
            3,
            48,
            id="v2, nested",
        ),
        pytest.param(
            ["4:memory:/a/b", "3:cpu,cpuacct:/c/d", "2:cpuset:/e", "0::/"],
            [*V1, "/ {0}/unified rw - cgroup2 cgroup2 rw"],
            {
                "memory/a/memory.limit_in_bytes": 64 * MIB,
                "memory/a/b/memory.limit_in_bytes": V1_UNLIMITED,
                "cpu/c/cpu.cfs_quota_us": 10000,
                "cpu/c/cpu.cfs_period_us": 100000,
                "cpu/c/d/cpu.cfs_quota_us": -1,
                "cpu/c/d/cpu.cfs_period_us": 100000,
            },
            1,
            32,
            id="v1, nested",
        ),
        pytest.param(
            [r"4:memory:/machine\x2d1/job"],
            [r"/machine\134x2d1 {0} ro - cgroup cgroup rw,memory"],
            {"memory.limit_in_bytes": 64 * MIB, "job/memory.limit_in_bytes": 32 * MIB},
            16,
            16,
            id="a container that sees only its own part",
        ),
        pytest.param(["0::/"], V2, {"cpu.max": "6400000 100000"}, 16, None, id="above the machine"),
        pytest.param(["0::/a"], [], {}, 16, None, id="not mounted"),
    ],
)
def test_the_defaults_keep_within_the_tightest_control_group(
    tmp_path, monkeypatch, memberships, mounts, files, slots, memory_mib
):
    mounts = ["/ / rw - ext4 /dev/vda rw", *mounts]
    files = files | {
        "cgroup": "\n".join(memberships),
        "mountinfo": "\n".join(f"30 20 0:30 {mount.format(tmp_path)}" for mount in mounts),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "OWN_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    whole_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert machine.usable_cores() == slots
    assert machine.default_memory_bytes() == (memory_mib * MIB if memory_mib else whole_bytes // 2)


@pytest.mark.parametrize(("before", "after"), [(256, 10_240), (20_000, 20_000)])
def test_the_file_limit_is_raised_where_unlimited_is_refused(monkeypatch, before, after):
    limits = [before, resource.RLIM_INFINITY]

    def set_as_macos_does(_, wanted):
        if wanted[0] == resource.RLIM_INFINITY:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda _: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", set_as_macos_does)
    machine.raise_file_limit()
    assert limits == [after, resource.RLIM_INFINITY]


def test_promise_5_a_sync_empties_the_drives_cache_where_that_takes_more(tmp_path, monkeypatch):
    calls, errors = [], [errno.EIO, errno.ENOTSUP, None]

    def control(_, command):
        calls.append(command)
        if number := errors.pop():
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    durable.sync(tmp_path)
    durable.sync(tmp_path)
    with pytest.raises(OSError, match="Input/output"):
        durable.sync(tmp_path)
    assert calls == [51, 51, "fsync", 51]


async def test_promise_5_so_do_the_databases(tmp_path):
    catalog, jobs = CatalogFile(tmp_path / "catalog"), JobStore(tmp_path / "jobs")
    assert catalog._database.execute("PRAGMA fullfsync").fetchall() == [(1,)]
    assert await jobs._select("PRAGMA fullfsync") == [(1,)]
    catalog.close()
    await jobs.close()
