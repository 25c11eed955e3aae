"""The peak resident memory of a load, as the kernel reports it for each process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gridbatch.model.units import KIB, MIB
from tests.client.support import local_cluster

# Enough for several chunks, so that every buffer has reached its full size.
SMALL_BYTES = 130 * MIB
ALLOWANCE_BYTES = 48 * MIB
LOAD = """
import sys, gridbatch
with gridbatch.sync.connect(sys.argv[2] or None, **({} if sys.argv[2] else {"slots": 1})) as grid:
    print(grid.read(sys.argv[1]).save("t").describe().num_records, flush=True)
    sys.stdin.read()
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(sys.platform != "linux", reason="It reads the peaks from /proc."),
]


@pytest.fixture(scope="module")
def csv_files(tmp_path_factory):
    """A file and one ten times its size, with the number of records in each."""
    folder = tmp_path_factory.mktemp("large")
    lines = "".join(f"{n:020},{n},{n}.5,{n * 7919:x}{'.' * 200}\n" for n in range(4000)).encode()
    repeats, counts = SMALL_BYTES // len(lines), {}
    for times in (repeats, 10 * repeats):
        with (path := folder / f"{times}.csv").open("wb") as file:
            file.writelines([b"barcode,n,weight,note\n", *[lines] * times])
        counts[path] = 4000 * times
    yield counts
    for path in counts:
        path.unlink()


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * KIB


def peaks_of_load(path, num_records, folder, address=""):
    """Return the client's peak, and the sum of the peaks of all the processes that serve it."""
    command = [sys.executable, "-c", LOAD, path, address]
    environment = os.environ | {"GRIDBATCH_DATA_DIR": str(folder / path.stem)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as client:
        assert int(client.stdout.readline()) == num_records
        return {p.pid: peak_bytes(p) for p in psutil.Process().children(recursive=True)}, client.pid


@pytest.mark.parametrize("is_embedded", [True, False], ids=["embedded", "cluster"])
def test_a_csv_ten_times_larger_loads_in_the_same_memory(csv_files, tmp_path, is_embedded):
    bystanders = {process.pid for process in psutil.Process().children(recursive=True)}
    found = []
    for path, num_records in csv_files.items():
        if is_embedded:
            peaks, client = peaks_of_load(path, num_records, tmp_path)
        else:
            with local_cluster(workers=1) as cluster:
                peaks, client = peaks_of_load(path, num_records, tmp_path, cluster.address)
        client_bytes = peaks.pop(client)
        found.append((client_bytes, sum(peaks[pid] for pid in peaks.keys() - bystanders)))
    (small_client, small_nodes), (large_client, large_nodes) = found
    assert small_nodes > 0
    assert large_client < small_client + ALLOWANCE_BYTES
    assert large_nodes < small_nodes + ALLOWANCE_BYTES
