"""The tables in each folder under releases/, and the command that writes such a folder.

When a stored format changes, add a folder and leave the older ones as they are:

    python -m tests.storage.release_sample tests/storage/releases/VERSION
"""

import datetime
import sys
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

import gridbatch

CHUNKS = 3
PLAIN = pa.table(
    {
        "id": pa.array([3, 1, 2], pa.int32()),
        "name": ["Zürich", None, ""],
        "price": pa.array([Decimal("1.50"), Decimal("-0.01"), None], pa.decimal128(9, 2)),
        "seen": pa.array([datetime.datetime(2020, 2, 29, 12), None, None], pa.timestamp("s")),
        "tags": [["a", "b"], [], None],
        "size": [{"kg": 0.5}, None, {"kg": None}],
    }
)


def scans(day):
    return [{"barcode": f"{number:03}", "day": day} for number in range(8)]


def write(folder):
    with gridbatch.sync.connect(data_dir=folder) as grid:
        grid.from_arrow(PLAIN).save("plain")
        indexed = grid.from_records(scans(2)).distribute("barcode", order_by="day", chunks=CHUNKS)
        indexed.save("indexed")
        grid.from_records(scans(1)).save("indexed", mode="append", commit_id="day 1")
        grid.from_arrow(PLAIN).distribute("id", chunks=4, partition=abs).save("own")
        grid.from_arrow(PLAIN).save("dropped")
        grid.drop("dropped")
    for lock in (*Path(folder).glob("*/lock"), *Path(folder).glob("*.holder")):
        lock.unlink()


if __name__ == "__main__":
    write(sys.argv[1])
