"""The jobs on Spark in local mode. Both tables are bucketed and sorted by barcode."""

from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession, functions

from bench.peers.inputs import CORES, GREP_PATTERN, PARTITIONS, Inputs

_TYPES = {"string": "string", "int64": "long", "float64": "double", "timestamp": "timestamp_ntz"}


def start_session(folder: Path) -> SparkSession:
    settings = {
        "spark.master": f"local[{CORES}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "8g",
        "spark.driver.maxResultSize": "0",
        "spark.local.dir": str(folder / "scratch"),
        "spark.log.level": "ERROR",
        "spark.sql.shuffle.partitions": PARTITIONS,
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        # Without this it sorts sorted buckets again.
        "spark.sql.legacy.bucketedTableScan.outputOrdering": True,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


class Engine:
    def __init__(self, inputs: Inputs, folder: Path) -> None:
        self._inputs, self._folder = inputs, folder
        self._spark = start_session(folder)

    def stop(self) -> None:
        self._spark.stop()

    def tiny(self) -> int:
        return self._spark.range(3).count()

    def repeats_from_csv(self) -> list[Any]:
        return _repeats(self._read(self._inputs.scans))

    def load(self) -> Any:
        paths = {"scans": self._inputs.scans, "manifest": self._inputs.manifest}
        for name, path in paths.items():
            writer = self._read(path).repartition(PARTITIONS, "barcode").write.mode("overwrite")
            writer.bucketBy(PARTITIONS, "barcode").sortBy("barcode").saveAsTable(name)
        return lambda: sum(self._spark.table(name).count() for name in paths)

    def repeats_stored(self) -> list[Any]:
        return _repeats(self._spark.table("scans"))

    def join_stored(self) -> int:
        return self._pairs().filter("container <> expected_container").count()

    def join_with_function(self) -> int:
        differ = functions.udf(lambda found, expected: found != expected, "boolean")
        return self._pairs().filter(differ("container", "expected_container")).count()

    def word_count(self) -> list[Any]:
        lines = self._spark.read.text(self._inputs.prose)
        words = lines.select(functions.explode(functions.split("value", " ")).alias("word"))
        counts = words.groupBy("word").count().toArrow()
        return sorted(zip(*counts.to_pydict().values(), strict=True))

    def grep(self) -> list[Any]:
        lines = self._spark.read.text(self._inputs.records)
        return sorted(row[0] for row in lines.filter(lines.value.contains(GREP_PATTERN)).collect())

    def sort(self) -> Any:
        path = self._folder / "sorted"
        lines = self._spark.read.text(self._inputs.records)
        lines.orderBy("value").write.mode("overwrite").parquet(str(path))
        return lambda: pq.read_table(sorted(path.glob("*.parquet")))["value"].to_pylist()

    def _read(self, path: str) -> DataFrame:
        fields = (f"`{name}` {_TYPES[kind]}" for name, kind in self._inputs.types(path).items())
        return self._spark.read.csv(path, ", ".join(fields), header=True, mode="FAILFAST")

    def _pairs(self) -> DataFrame:
        return self._spark.table("scans").join(self._spark.table("manifest"), "barcode")


def _repeats(scans: DataFrame) -> list[Any]:
    return sorted(row[0] for row in scans.groupBy("barcode").count().filter("count > 1").collect())
