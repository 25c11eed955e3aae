"""The jobs on a local Dask cluster. Both tables are Parquet folders indexed by barcode."""

import logging
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask.distributed import Client

from bench.peers.inputs import CORES, PARTITIONS, Inputs

_TYPES = {"string": "string[pyarrow]", "int64": "int64", "float64": "float64"}


class Engine:
    def __init__(self, inputs: Inputs, folder: Path) -> None:
        self._inputs, self._folder = inputs, folder
        self._client = Client(
            n_workers=CORES,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=str(folder / "scratch"),
            silence_logs=logging.ERROR,
        )

    def stop(self) -> None:
        self._client.close()

    def tiny(self) -> int:
        return self._client.submit(len, range(3)).result()

    def repeats_from_csv(self) -> list[Any]:
        barcodes = self._read(self._inputs.scans, "barcode").shuffle("barcode")["barcode"]
        return sorted(barcodes.map_partitions(_repeated).compute().tolist())

    def load(self) -> Any:
        paths = {"scans": self._inputs.scans, "manifest": self._inputs.manifest}
        divisions = None
        for name, path in paths.items():
            # The second table takes the first's divisions, so that the join pairs partitions.
            layout = {"npartitions": PARTITIONS} if divisions is None else {"divisions": divisions}
            indexed = self._read(path).set_index("barcode", **layout)
            indexed.to_parquet(self._folder / name, overwrite=True)
            divisions = list(self._stored(name).divisions)
        return lambda: sum(len(self._stored(name)) for name in paths)

    def repeats_stored(self) -> list[Any]:
        barcodes = self._stored("scans", []).index.to_series()
        return sorted(barcodes.map_partitions(_repeated).compute().tolist())

    def join_stored(self) -> int:
        pairs = self._pairs()
        return (pairs["container"] != pairs["expected_container"]).sum().compute()

    def join_with_function(self) -> int:
        return self._pairs().map_partitions(_count_misplaced, meta=("n", "int64")).sum().compute()

    def word_count(self) -> list[Any]:
        lines = dd.read_csv(self._inputs.prose, names=["line"], dtype=_TYPES["string"])["line"]
        counts = lines.str.split(" ").explode().value_counts().compute()
        return sorted(zip(counts.index.tolist(), counts.tolist(), strict=True))

    def _read(self, path: str, *only: str) -> Any:
        kinds = {n: k for n, k in self._inputs.types(path).items() if not only or n in only}
        return dd.read_csv(
            path,
            usecols=list(kinds),
            dtype={name: _TYPES[kind] for name, kind in kinds.items() if kind in _TYPES},
            parse_dates=[name for name, kind in kinds.items() if kind not in _TYPES],
        )

    def _stored(self, name: str, columns: list[str] | None = None) -> Any:
        return dd.read_parquet(self._folder / name, columns=columns, calculate_divisions=True)

    def _pairs(self) -> Any:
        scans = self._stored("scans", ["container"])
        return scans.join(self._stored("manifest", ["expected_container"]), how="inner")


def _repeated(barcodes: pd.Series) -> pd.Series:
    return barcodes[barcodes.duplicated()].drop_duplicates()


def _count_misplaced(pairs: pd.DataFrame) -> pd.Series:
    def differ(found: object, expected: object) -> bool:
        return found != expected

    columns = (pairs[name].tolist() for name in ("container", "expected_container"))
    return pd.Series([sum(map(differ, *columns))], name="n")
