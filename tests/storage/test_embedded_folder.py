"""An embedded cluster whose folder has lost a part, or whose disk is full or read-only."""

import os
import shutil
import subprocess
import sys

import pytest

import gridbatch
from gridbatch.model.errors import GridBatchError
from gridbatch.storage.namenode import server as namenode
from tests.storage.support import contents

pytestmark = pytest.mark.slow

ON_A_SMALL_DISK = """
import os, subprocess, sys
import pyarrow as pa, pytest
import gridbatch

disk = sys.argv[1]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], check=True)
noise = pa.table({"id": range(48), "noise": [os.urandom(2**18) for _ in range(48)]})

with gridbatch.sync.connect(data_dir=disk, slots=1) as grid:
    grid.from_records([{"id": 1}]).save("kept")
    for table in (grid.from_arrow(noise), grid.from_arrow(noise).distribute("id")):
        with pytest.raises(gridbatch.GridBatchError, match="No space left|disk is full"):
            table.save("large")
    with pytest.raises(gridbatch.GridBatchError, match="No space left|disk is full"):
        with grid.writer("large") as writer:
            writer.write(noise)
    assert grid.tables() == ["kept"]

with gridbatch.sync.connect(data_dir=disk, slots=1) as grid:
    grid.from_records([{"id": 2}]).save("kept", mode="append")

subprocess.run(["mount", "-o", "remount,ro,bind", disk], check=True)
with pytest.raises(gridbatch.GridBatchError, match=f"{disk}.*Read-only"):
    with gridbatch.sync.connect(data_dir=disk):
        pass
subprocess.run(["mount", "-o", "remount,rw,bind", disk], check=True)

subprocess.run(["dd", "if=/dev/zero", f"of={disk}/ballast"], capture_output=True)
with pytest.raises(gridbatch.GridBatchError, match="No space left|disk is full"):
    with gridbatch.sync.connect(data_dir=disk) as grid:
        grid.from_records([{"id": 3}]).save("kept", mode="append")
os.remove(f"{disk}/ballast")

with gridbatch.sync.connect(data_dir=disk, slots=1) as grid:
    assert grid.table("kept").collect()["id"].to_pylist() == [1, 2]
"""


@pytest.fixture
def data_dir(tmp_path):
    with gridbatch.sync.connect(data_dir=tmp_path, debug=True) as grid:
        grid.from_records([{"id": 1}]).save("scans")
    return tmp_path


def test_a_folder_without_its_name_node_is_refused_and_keeps_its_data(data_dir):
    shutil.rmtree(data_dir / "namenode")
    before = contents(data_dir.rglob("segments/*"))
    with pytest.raises(GridBatchError, match="cluster"), gridbatch.sync.connect(data_dir=data_dir):
        pass
    assert before and contents(data_dir.rglob("segments/*")) == before


def test_promise_7_a_folder_without_its_worker_names_the_lost_chunk(data_dir, monkeypatch):
    monkeypatch.setattr(namenode, "_EMBEDDED_START_SECONDS", 0.5)
    shutil.rmtree(data_dir / "worker-0")
    with gridbatch.sync.connect(data_dir=data_dir, debug=True) as grid:
        with pytest.raises(GridBatchError, match="chunk 0 of table 'scans'"):
            grid.table("scans").collect()
        assert grid.from_records([{"id": 2}]).save("scans", mode="replace").first().id == 2


def test_a_full_or_read_only_disk_gets_a_clear_error_and_nothing_is_lost(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    probe = [*unshare, "mount", "-t", "tmpfs", "tmpfs", os.fspath(tmp_path)]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs user and mount namespaces")
    subprocess.run([*unshare, sys.executable, "-c", ON_A_SMALL_DISK, tmp_path], check=True)
