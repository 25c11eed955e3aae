"""One engine's part of one suite, which runs in a process of its own."""

import contextlib
import fcntl
import hashlib
import json
import os
import pickle
import shutil
import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import pyarrow as pa
from pyarrow import feather

import gridbatch
from bench.engine_process import run_python
from bench.general.engines import ENGINES, Engine
from bench.general.suite import Dataset, suite_named
from bench.peers.runner import best_run, warm

_NO_RERUN_AFTER_SECONDS = 2


@dataclass(frozen=True)
class Outcome:
    table_bytes: dict[str, int]
    seconds: dict[str, float | None]
    """By job. It is None where the job failed."""


@dataclass(frozen=True)
class Run:
    engine: str
    suite: str
    jobs: list[str]
    sources: Path
    """The dataset's Parquet files. The engine keeps its tables in a folder beside them."""
    scratch: Path
    repeats: int
    reloads: bool
    counts_cpu: bool

    def in_own_process(self) -> Outcome:
        run_python(self.engine, "-m", __name__, stdin=pickle.dumps(self))
        return Outcome(**json.loads(self._outcome_path.read_text()))

    def answer(self, job: str) -> pa.Table:
        return feather.read_table(self._answer_path(job), memory_map=True)

    def here(self) -> None:
        suite = suite_named(self.suite)
        clock = _cpu_seconds if self.counts_cpu else time.perf_counter
        seconds: dict[str, float | None] = {}
        with self._loaded_engine(suite.dataset) as (engine, table_bytes):
            for job in suite.jobs:
                if job.name not in self.jobs or job.programs.get(self.engine, job.sql) is None:
                    continue
                work = partial(engine.answer, job, self.engine)
                try:
                    seconds[job.name], answer = best_run(
                        work, self.repeats, _NO_RERUN_AFTER_SECONDS, clock
                    )
                except Exception:  # The other jobs are still worth their figures.
                    traceback.print_exc()
                    seconds[job.name] = None
                else:
                    path = self._answer_path(job.name)
                    feather.write_feather(pa.table(answer), path, compression="uncompressed")
        self._outcome_path.write_text(json.dumps(vars(Outcome(table_bytes, seconds))))

    @contextlib.contextmanager
    def _loaded_engine(self, dataset: Dataset) -> Iterator[tuple[Engine, dict[str, int]]]:
        folder = self.sources.with_name(self._store_name)
        sizes = folder / "sizes.json"  # Written last, so it marks a whole load.
        with locked(folder), contextlib.ExitStack() as stack:
            if self.reloads or not sizes.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
            (folder / "tables").mkdir(exist_ok=True)
            engine = ENGINES[self.engine](folder / "tables")
            stack.callback(engine.stop)
            if not sizes.exists():
                print(f"Loading {dataset.name} into {self.engine}", file=sys.stderr)
                table_bytes = {
                    name: engine.load(
                        name, self.sources / f"{name}.parquet", index, dataset.order_by.get(name)
                    )
                    for name, index in dataset.indexes.items()
                }
                sizes.write_text(json.dumps(table_bytes))
                os.sync()  # No job waits for the disk to take the tables.
            engine.attach(dataset.indexes)
            warm(folder)
            yield engine, json.loads(sizes.read_text())

    @property
    def _store_name(self) -> str:
        """Each copy of gridbatch's source has its own tables, since it may store them otherwise."""
        if self.engine != "gridbatch":
            return self.engine
        return f"gridbatch-{hashlib.sha256(os.fsencode(gridbatch.__file__)).hexdigest()[:8]}"

    @property
    def _outcome_path(self) -> Path:
        return self.scratch / f"{self.engine}.json"

    def _answer_path(self, job: str) -> Path:
        return self.scratch / f"{self.engine}-{job}.arrow"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other run uses the folder."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _cpu_seconds() -> float:
    """Of this process and its descendants, which the kernel counts in hundredths."""
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:4]) for child in children)


if __name__ == "__main__":
    pickle.load(sys.stdin.buffer).here()
