"""A release's second folder: every type, stored partition functions, and an unfinished job.

python -m tests.storage.release_extras tests/storage/releases/VERSION/extras
"""

import asyncio
import importlib
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa

import gridbatch
from tests.ops.typed_table import TYPED

ROUTING = """
def chunk_of(key):
    import sizes
    return key // sizes.STEP % 3
"""
PARTITIONS = {
    "by module": lambda key: [key // 2 % 3],
    "by closure": lambda key: [(key + 1) % 3],
    "copied": lambda key: [0, 1 + key % 2],
}
"""What the stored functions do."""


def ids(start, stop):
    return pa.table({"id": range(start, stop)})


def _save_partitioned(grid, modules):
    (modules / "routing.py").write_text(ROUTING)
    (modules / "sizes.py").write_text("STEP = 2\n")
    sys.path.insert(0, str(modules))
    record = grid.from_arrow(TYPED).first()  # It holds gridbatch's own classes.
    functions = {
        "by module": importlib.import_module("routing").chunk_of,
        "by closure": lambda key: (key + record.id) % 3,
        "copied": lambda key: [0, 1 + key % 2],
    }
    for name, function in functions.items():
        grid.from_arrow(ids(0, 6)).distribute("id", chunks=3, partition=function).save(name)


def _fill(address):
    with gridbatch.sync.connect(address) as grid:
        with tempfile.TemporaryDirectory() as modules:
            _save_partitioned(grid, Path(modules))
        grid.from_arrow(TYPED).save("typed")
        grid.from_records([]).save("empty")
        with grid.writer("written", commit_id="first") as writer:
            writer.write(ids(0, 2))
        endless = grid.table("written").map(lambda x: time.sleep(3600), schema={"id": "int64"})
        grid.submit({"written": endless}, mode="append", commit_id="unfinished")


async def write(folder):
    async with gridbatch.LocalCluster(workers=1, replicas=1, data_dir=folder) as cluster:
        await asyncio.to_thread(_fill, cluster.address)
    for path in Path(folder).glob("*/lock"):
        path.unlink()
    for path in Path(folder).glob("*/jobs"):
        shutil.rmtree(path)


if __name__ == "__main__":
    asyncio.run(write(sys.argv[1]))
