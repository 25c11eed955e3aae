"""Clusters and comparisons for tests that use gridbatch as a program does."""

import contextlib
from collections import Counter

import gridbatch
from gridbatch.client.background import Background


def local_cluster(**options):
    return entered(gridbatch.LocalCluster(**options))


@contextlib.contextmanager
def entered(cluster):
    """A cluster for blocking tests, and for fixtures that outlive one event loop."""
    background = Background()
    try:
        background.block(cluster.__aenter__())
        try:
            yield cluster
        finally:
            background.block(cluster.__aexit__())
    finally:
        background.stop()


def rows(table):
    return table.collect().to_pylist()


def column(table, name):
    return table.collect()[name].to_pylist()


def bag(records):
    """Records without their order."""
    return Counter(tuple(sorted(record.items())) for record in records)


def numbers(grid, count, name="id"):
    return grid.from_records({name: number} for number in range(count))


def in_chunks(grid, chunks):
    """A table of `id`s whose chunks are exactly the given lists."""
    home = {value: number for number, chunk in enumerate(chunks) for value in chunk}
    table = grid.from_records({"id": value} for value in home)
    return table.distribute("id", chunks=len(chunks), partition=home.__getitem__)
