"""The table in `changed/` under a release's folder, and the command that writes that folder.

It has deletion vectors, markers, renamed fields, kept versions and a revert:

    python -m tests.storage.release_changes tests/storage/releases/VERSION/changed
"""

import sys
from pathlib import Path

import gridbatch
from gridbatch import Upsert, field

LOGGED = Upsert("id", latest_by="seq", delete_when=field("gone"))


def log(grid, *entries):
    names = ("id", "seq", "gone", "city")
    return grid.from_records(dict(zip(names, entry, strict=False)) for entry in entries)


def write(folder):
    with gridbatch.sync.connect(data_dir=folder) as grid:
        first = log(grid, *((key, 1, False, "Oslo") for key in range(40)))
        first.distribute("id", chunks=2).save("people", mode=LOGGED, keep="36500d")
        log(grid, (0, 5, True), (1, 5, False, "Rome")).save("people", mode=LOGGED, commit_id="kept")
        grid.alter("people", rename={"city": "town"}, add={"city": "int32"})
        grid.delete("people", where=field("id") == 2, commit_id="freed")
        grid.revert({"people": 3})
    for lock in (*Path(folder).glob("*/lock"), *Path(folder).glob("*.holder")):
        lock.unlink()


if __name__ == "__main__":
    write(sys.argv[1])
