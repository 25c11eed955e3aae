"""What the benchmarks that run a cluster have in common."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from typing import Annotated, Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import typer

import gridbatch

T = TypeVar("T")
MB = 10**6
MBIT = MB / 8
Quick = Annotated[
    bool, typer.Option("--quick", help="A small run that checks answers. Its figures mean little.")
]


class WrongAnswerError(Exception):
    pass


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongAnswerError(f"{what}: found {found}, but expected {wanted}")


@contextlib.asynccontextmanager
async def connected_cluster(
    **options: Any,
) -> AsyncIterator[tuple[gridbatch.LocalCluster, gridbatch.Grid]]:
    async with (
        gridbatch.LocalCluster(**options) as cluster,
        gridbatch.connect(cluster.address, progress=False) as grid,
    ):
        yield cluster, grid


async def timed(work: Awaitable[T]) -> tuple[T, float]:
    """Return the result and the seconds that it took."""
    start = time.monotonic()
    return await work, time.monotonic() - start


async def append(
    grid: gridbatch.Grid, name: str, batches: Iterable[pa.RecordBatch], replicas: int | None = None
) -> gridbatch.Table:
    async with grid.writer(name, replicas=replicas) as writer:
        for batch in batches:
            await writer.write(batch)
    return grid.table(name)


def misplaced(scans: pa.RecordBatch, entries: pa.RecordBatch) -> pa.RecordBatch:
    """For a join with the manifest: the whole of each scan that is in the wrong container."""
    return scans.filter(pc.not_equal(scans["container"], entries["expected_container"]))
