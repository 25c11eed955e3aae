"""The jobs on Polars. Both tables are Parquet files sorted by barcode, and it is told so."""

from pathlib import Path
from typing import Any

import polars as pl

from bench.peers.inputs import GREP_PATTERN, Inputs

_TYPES = {"string": pl.String, "int64": pl.Int64, "float64": pl.Float64, "timestamp": pl.Datetime}


class Engine:
    def __init__(self, inputs: Inputs, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._inputs, self._folder = inputs, folder

    def stop(self) -> None:
        """It starts nothing."""

    def tiny(self) -> int:
        return _count(pl.LazyFrame({"n": range(3)}))

    def repeats_from_csv(self) -> list[Any]:
        return _repeats(self._read(self._inputs.scans))

    def load(self) -> int:
        for name, path in (("scans", self._inputs.scans), ("manifest", self._inputs.manifest)):
            self._read(path).sort("barcode").sink_parquet(self._folder / name, compression="lz4")
        return _count(self._stored("scans")) + _count(self._stored("manifest"))

    def repeats_stored(self) -> list[Any]:
        return _repeats(self._stored("scans"))

    def join_stored(self) -> int:
        pairs = self._stored("scans").join(self._stored("manifest"), on="barcode")
        return _count(pairs.filter(pl.col("container") != pl.col("expected_container")))

    def word_count(self) -> list[Any]:
        words = _lines(self._inputs.prose).select(pl.col("line").str.split(" ")).explode("line")
        return sorted(words.group_by("line").len().collect().rows())

    def grep(self) -> list[Any]:
        matches = pl.col("line").str.contains(GREP_PATTERN, literal=True)
        return sorted(_lines(self._inputs.records).filter(matches).collect()["line"])

    def sort(self) -> Any:
        path = self._folder / "sorted"
        _lines(self._inputs.records).sort("line").sink_parquet(path, compression="lz4")
        return lambda: pl.read_parquet(path)["line"].to_list()

    def _read(self, path: str) -> pl.LazyFrame:
        schema = {name: _TYPES[kind] for name, kind in self._inputs.types(path).items()}
        return pl.scan_csv(path, schema=schema)

    def _stored(self, name: str) -> pl.LazyFrame:
        return pl.scan_parquet(self._folder / name).set_sorted("barcode")


def _lines(path: str) -> pl.LazyFrame:
    return pl.scan_lines(path, name="line")


def _repeats(scans: pl.LazyFrame) -> list[Any]:
    counts = scans.group_by("barcode").len()
    return sorted(counts.filter(pl.col("len") > 1).collect()["barcode"])


def _count(frame: pl.LazyFrame) -> int:
    return frame.select(pl.len()).collect().item()
