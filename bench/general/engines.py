"""How each engine stores tables in a folder, opens them again, and answers a query.

A peer is imported only in its own process.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

import gridbatch
from bench.general.suite import Job
from bench.peers.inputs import CORES, PARTITIONS
from gridbatch.client.background import Background
from gridbatch.cluster.machine import default_memory_bytes
from gridbatch.model.units import GIB, MIB

_PROCESS_BYTES = 150 * MIB


class Engine(ABC):
    session: Any
    """What a job's program is given. It has a method `sql`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @abstractmethod
    def load(self, name: str, source: Path, index: str | None, order_by: str | None) -> int:
        """Store a Parquet file as a table, and return the bytes that it takes on disk."""

    def attach(self, indexes: Mapping[str, str | None]) -> None:  # noqa: B027
        """Make the stored tables known to a session that keeps no catalog."""

    @abstractmethod
    def collect(self, query: Any) -> Any:
        """Bring all of the records to this process, as anything that `pyarrow.table` takes."""

    def stop(self) -> None:  # noqa: B027
        """End what the session started."""

    def answer(self, job: Job, engine_name: str) -> Any:
        program = job.programs.get(engine_name)
        query = program(self.session) if program else self.session.sql(job.sql)
        return query if isinstance(query, pa.Table) else self.collect(query)


class GridBatch(Engine):
    """A job fails if an executor takes more memory than is promised."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.session = gridbatch.sync.connect(data_dir=folder, slots=CORES, progress=False)
        self._slot_bytes = default_memory_bytes() // CORES

    def load(self, name: str, source: Path, index: str | None, order_by: str | None) -> int:
        table = self.session.read(source)
        return (
            (table.distribute(index, order_by=order_by) if index else table)
            .save(name)
            .describe()
            .num_bytes
        )

    def collect(self, query: Any) -> Any:
        records, peak_bytes = query.collect(), self.session.last_job.peak_memory_bytes
        if peak_bytes > self._slot_bytes + _PROCESS_BYTES:
            raise MemoryError(f"An executor took {peak_bytes // MIB} MiB.")
        return records

    def stop(self) -> None:
        self.session.close()


class FourWorkers(GridBatch):
    """gridbatch as a cluster. It runs each job's SQL."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._slot_bytes, self._loop = folder, GIB, Background()
        self._cluster = gridbatch.LocalCluster(
            4, data_dir=folder, memory=self._slot_bytes, replicas=1, chunks=PARTITIONS
        )
        self._loop.block(self._cluster.__aenter__())
        self.session = gridbatch.sync.connect(self._cluster.address, progress=False)

    def stop(self) -> None:
        super().stop()
        self._loop.block(self._cluster.__aexit__())


class DuckDB(Engine):
    def __init__(self, folder: Path) -> None:
        import duckdb

        super().__init__(folder)
        self.session = duckdb.connect(folder / "tables.duckdb", config={"threads": CORES})
        self.session.execute("set enable_progress_bar = false")

    def load(self, name: str, source: Path, index: str | None, order_by: str | None) -> int:
        before = self._used_bytes()
        records = self.session.read_parquet(str(source))
        (records.order(", ".join(_sorted_by(index, order_by))) if index else records).create(name)
        return self._used_bytes() - before

    def collect(self, query: Any) -> Any:
        return query.to_arrow_table()

    def stop(self) -> None:
        self.session.close()

    def _used_bytes(self) -> int:
        self.session.execute("checkpoint")
        sizes = self.session.sql("select used_blocks * block_size from pragma_database_size()")
        return sizes.fetchall()[0][0]


class Polars(Engine):
    """Its session is a dict of lazy frames, by the tables' names."""

    class Frames(dict[str, Any]):
        def sql(self, query: str) -> Any:
            import polars

            return polars.SQLContext(self).execute(query)

    def __init__(self, folder: Path) -> None:
        import polars

        super().__init__(folder)
        self._scan = polars.scan_parquet
        self.session = self.Frames()

    def load(self, name: str, source: Path, index: str | None, order_by: str | None) -> int:
        frame = self._scan(source)
        (frame.sort(_sorted_by(index, order_by)) if index else frame).sink_parquet(
            self.folder / name, compression="lz4"
        )
        return (self.folder / name).stat().st_size

    def attach(self, indexes: Mapping[str, str | None]) -> None:
        for name, index in indexes.items():
            frame = self._scan(self.folder / name)
            self.session[name] = frame.set_sorted(index) if index else frame

    def collect(self, query: Any) -> Any:
        return query.collect()


class Spark(Engine):
    def __init__(self, folder: Path) -> None:
        from bench.peers.on_spark import start_session

        super().__init__(folder)
        self.session = start_session(folder)

    def load(self, name: str, source: Path, index: str | None, order_by: str | None) -> int:
        frame = self.session.read.parquet(str(source))
        writer = frame.write
        if index:
            writer = frame.repartition(PARTITIONS, index).write
            writer = writer.bucketBy(PARTITIONS, index).sortBy(*_sorted_by(index, order_by))
        writer.saveAsTable(name, path=str(self.folder / name))
        return sum(file.stat().st_size for file in (self.folder / name).glob("*.parquet"))

    def attach(self, indexes: Mapping[str, str | None]) -> None:
        for name, index in indexes.items():
            path = str(self.folder / name)
            fields = self.session.read.parquet(path).schema.toDDL()
            buckets = f"clustered by ({index}) sorted by ({index}) into {PARTITIONS} buckets"
            location = path.replace("\\", "\\\\").replace("'", "\\'")
            self.session.sql(
                f"create table if not exists {name} ({fields}) using parquet"
                f" {buckets if index else ''} location '{location}'"
            )

    def collect(self, query: Any) -> Any:
        return query.toArrow()

    def stop(self) -> None:
        self.session.stop()


def _sorted_by(index: str, order_by: str | None) -> list[str]:
    return [index, order_by] if order_by else [index]


ENGINES: dict[str, type[Engine]] = {
    "gridbatch": GridBatch,
    "four_workers": FourWorkers,
    "duckdb": DuckDB,
    "polars": Polars,
    "spark": Spark,
}
