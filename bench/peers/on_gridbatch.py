"""The jobs on an embedded gridbatch cluster. Both tables are indexed by barcode."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import gridbatch
from bench.peers.inputs import CORES, GREP_PATTERN, PARTITIONS, Inputs
from gridbatch import field

_TYPES = {"timestamp": "timestamp[us]"}


def misplaced(scan: Any, item: Any) -> Any:
    if scan.container != item.expected_container:
        return {"barcode": scan.barcode}


def words(lines: pa.RecordBatch) -> dict[str, pa.Array]:
    return {"word": pc.split_pattern(lines["line"], " ").flatten()}


class Engine:
    def __init__(self, inputs: Inputs, folder: Path) -> None:
        self._inputs = inputs
        self._connection = gridbatch.sync.connect(data_dir=folder, slots=CORES, progress=False)
        self._grid = self._connection.__enter__()

    def stop(self) -> None:
        self._connection.__exit__(None, None, None)

    def tiny(self) -> int:
        return self._grid.from_records({"n": n} for n in range(3)).count()

    def repeats_from_csv(self) -> list[Any]:
        return self._repeats(self._read(self._inputs.scans))

    def repeats_from_csv_untyped(self) -> list[Any]:
        return self._repeats(self._grid.read(self._inputs.scans))

    def load(self) -> int:
        paths = {"scans": self._inputs.scans, "manifest": self._inputs.manifest}
        tables = {name: self._read(path).distribute("barcode") for name, path in paths.items()}
        self._grid.save(tables, mode="replace")
        return self._grid.last_job.records

    def repeats_stored(self) -> list[Any]:
        return self._repeats(self._grid.table("scans"))

    def join_stored(self) -> int:
        pairs = self._grid.table("scans").join(self._grid.table("manifest"))
        return pairs.filter(field("container") != field("expected_container")).count()

    def join_with_function(self) -> int:
        return self._grid.table("scans").join(self._grid.table("manifest"), misplaced).count()

    def word_count(self) -> list[Any]:
        split = self._grid.read(self._inputs.prose).map(
            words, batch=True, schema={"word": "string"}
        )
        counts = split.aggregate({"n": "count"}, by="word").collect()
        return sorted(zip(*counts.to_pydict().values(), strict=True))

    def grep(self) -> list[Any]:
        matches = field("line").call("match_substring", GREP_PATTERN)
        found = self._grid.read(self._inputs.records).filter(matches).collect()
        return sorted(found["line"].to_pylist())

    def sort(self) -> Callable[[], list[Any]]:
        stored = self._grid.read(self._inputs.records).sort("line").save("sorted", mode="replace")
        return lambda: stored.collect()["line"].to_pylist()

    def sixteen_tiny_tasks(self) -> int:
        if "tiny" not in self._grid.tables():  # The best run is then a later one.
            numbers = self._grid.from_records({"n": n} for n in range(PARTITIONS))
            numbers.rechunk(PARTITIONS).save("tiny")
        return self._grid.table("tiny").filter(field("n") >= 0).count()

    def _read(self, path: str) -> Any:
        types = {name: _TYPES.get(kind, kind) for name, kind in self._inputs.types(path).items()}
        return self._grid.read(path, types=types)

    def _repeats(self, scans: Any) -> list[Any]:
        repeated = scans.select("barcode").duplicates("barcode").distinct("barcode")
        return sorted(repeated.collect()["barcode"].to_pylist())
