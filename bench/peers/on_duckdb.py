"""The jobs on DuckDB. Both tables are sorted by barcode in its own file."""

from pathlib import Path
from typing import Any

import duckdb

from bench.peers.inputs import CORES, Inputs

_TYPES = {"string": "varchar", "int64": "bigint", "float64": "double", "timestamp": "timestamp"}


class Engine:
    def __init__(self, inputs: Inputs, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._inputs = inputs
        self._database = duckdb.connect(folder / "tables.duckdb", config={"threads": CORES})
        self._database.execute("set enable_progress_bar = false")

    def stop(self) -> None:
        self._database.close()

    def tiny(self) -> int:
        return self._value("select count(*) from range(3)")

    def repeats_from_csv(self) -> list[Any]:
        return self._repeats(self._read(self._inputs.scans))

    def load(self) -> int:
        count = sum(
            self._value(
                f"create or replace table {name} as from {self._read(path)} order by barcode"
            )
            for name, path in (("scans", self._inputs.scans), ("manifest", self._inputs.manifest))
        )
        self._database.execute("checkpoint")
        return count

    def repeats_stored(self) -> list[Any]:
        return self._repeats("scans")

    def join_stored(self) -> int:
        return self._value(
            "select count(*) from scans join manifest using (barcode)"
            " where container <> expected_container"
        )

    def _read(self, path: str) -> str:
        columns = {name: _TYPES[kind] for name, kind in self._inputs.types(path).items()}
        quoted = path.replace("'", "''")
        return f"read_csv('{quoted}', header = true, auto_detect = false, columns = {columns})"

    def _repeats(self, table: str) -> list[Any]:
        query = f"select barcode from {table} group by barcode having count(*) > 1"
        return sorted(barcode for (barcode,) in self._database.execute(query).fetchall())

    def _value(self, query: str) -> int:
        return self._database.execute(query).fetchone()[0]
