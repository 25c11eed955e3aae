"""Add a night's scans to the history, and print those whose barcode an earlier night had.

    python examples/seen_before.py examples/data/scans-2026-03-02.csv
    python examples/seen_before.py examples/data/scans-2026-03-03.csv

It keeps the tables `scan_history` and `seen_before`. Running a night again changes neither.
"""

import sys
from pathlib import Path

import gridbatch

path = Path(sys.argv[1])
night = path.stem

with gridbatch.sync.connect() as grid:
    tonight = grid.read(path, types={"barcode": "string"}).derive(night=night).distribute("barcode")
    history = grid.table("scan_history") if "scan_history" in grid.tables() else tonight.limit(0)
    # The history is indexed already, so only tonight's scans move, however long it has grown.
    seen_before = tonight.join(history, on="barcode", how="semi")
    # One commit for both. Its id is what makes a second run harmless.
    saved = grid.save(
        {"scan_history": tonight, "seen_before": seen_before}, mode="append", commit_id=night
    )
    saved["seen_before"].filter(gridbatch.field("night") == night).sort("barcode").write("-")
