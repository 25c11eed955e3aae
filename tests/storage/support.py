"""Looking into stored tables, and harming their files."""

from pathlib import Path

import pyarrow as pa

from gridbatch.storage.segments.writer import SegmentWriter

SCHEMA = pa.schema([("id", pa.int64())])


def write_segment(folder, ids):
    writer = SegmentWriter(folder, SCHEMA)
    writer.write_group(pa.record_batch([ids], schema=SCHEMA))
    return writer.finish()


async def ask(grid, method, *arguments):
    """Call a method of the Dfs that an async connection uses."""
    return await grid._background.wait(getattr(grid._session.dfs, method)(*arguments))


def segments_of(table):
    return [segment for chunk in table.chunks for segment in chunk.segments]


def are_settled(healths):
    return not any(t.under_replicated_chunks + t.lost_chunks + t.moving_chunks for t in healths)


def flip_bit(path: Path, offset: int, bit: int = 0):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1 << bit
    path.write_bytes(content)


def contents(paths):
    return {path: path.read_bytes() for path in paths if path.is_file()}


def _cut(path: Path, num_bytes: int):
    path.write_bytes(path.read_bytes()[:num_bytes])


HARMS = {
    "bit in the data": lambda path: flip_bit(path, path.stat().st_size // 3),
    "bit in the footer": lambda path: flip_bit(path, -20),
    "bit in the checksums": lambda path: flip_bit(path.with_suffix(".sums"), 18),
    "bit in the format version": lambda path: flip_bit(path.with_suffix(".sums"), 7, bit=1),
    "truncated": lambda path: _cut(path, -1),
    "emptied": lambda path: _cut(path, 0),
    "checksums truncated": lambda path: _cut(path.with_suffix(".sums"), -8),
    "missing": Path.unlink,
    "checksums missing": lambda path: path.with_suffix(".sums").unlink(),
}
"""Each takes the path of a replica's Parquet file."""
