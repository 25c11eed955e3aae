"""The ranges of a segment's fields that the catalog keeps, and what a planner learns from them."""

import functools
import math
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.keys.hashing import bucket_numbers
from gridbatch.columns.ranges import ValueRange, combined
from gridbatch.expr.bound import Bound
from gridbatch.expr.key_values import required_values
from gridbatch.expr.skipping import RangeTest
from gridbatch.model.tables import DEFAULT_PARTITIONER, Segment, TableVersion
from gridbatch.model.task import SegmentFile
from gridbatch.model.units import KIB

MAX_STATISTICS_BYTES = KIB
"""They travel with every job that reads the table. The footer has the fields that do not fit."""
_MAX_HASHED_KEYS = 100_000
_DECIMAL_CODE = 1


def pack(value: object) -> bytes:
    """msgpack, with the digits of a Decimal or of an integer past 64 bits."""
    return bytes(
        msgpack.packb(value, default=lambda n: msgpack.ExtType(_DECIMAL_CODE, str(n).encode()))
    )


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, ext_hook=_number)


_unpacked_statistics = functools.lru_cache(maxsize=1024)(unpack)


def _number(code: int, digits: bytes) -> int | Decimal:
    return int(digits) if digits.removeprefix(b"-").isdigit() else Decimal(digits.decode())


def pack_statistics(ranges: Mapping[str, ValueRange], sorted_by: Collection[str]) -> bytes:
    def rank(name: str) -> tuple[bool, bool]:
        return name not in sorted_by, isinstance(ranges[name].low, bytes)

    kept, room_bytes = {}, MAX_STATISTICS_BYTES
    for name in sorted(ranges, key=rank):
        entry = (*ranges[name][:3], ranges[name].num_values)
        room_bytes -= len(pack((name, entry)))
        if room_bytes < 0:
            break
        kept[name] = entry
    return pack(kept)


def segment_ranges(segment: Segment | SegmentFile, names: Iterable[str]) -> dict[str, ValueRange]:
    known = _unpacked_statistics(segment.statistics) if segment.statistics else {}
    stored = segment if isinstance(segment, Segment) else segment.stored
    if stored and stored.origin:
        sources = {name: name for name in known} | dict(stored.origin.renamed)
        known = {name: known[source] for name, source in sources.items() if source in known}
    entries = ((name, known[name]) for name in names if name in known)
    return {
        name: ValueRange(low, high, num_nulls, segment.num_records, *guess)
        for name, (low, high, num_nulls, *guess) in entries
    }


def field_ranges(table: TableVersion, names: Collection[str]) -> dict[str, ValueRange]:
    """The ranges of those of the fields for which every segment has one."""
    segments = [segment_ranges(s, names) for chunk in table.chunks for s in chunk.segments]
    return {
        name: combined([ranges[name] for ranges in segments])
        for name in (segments[0] if segments else ())
        if all(name in ranges for ranges in segments)
    }


def matching_segments(table: TableVersion, condition: Bound) -> list[tuple[Segment, ...]]:
    """For each chunk, the segments that may hold a record for which `condition` is true."""
    test, chunks = RangeTest(condition), _chunks_by_hash(table, condition)
    return [
        tuple(s for s in chunk.segments if test.may_hold(segment_ranges(s, test.fields)))
        if number in chunks
        else ()
        for number, chunk in enumerate(table.chunks)
    ]


def _chunks_by_hash(table: TableVersion, condition: Bound) -> Collection[int]:
    layout, every_chunk = table.layout, range(len(table.chunks))
    if not layout or layout.partitioner != DEFAULT_PARTITIONER or layout.has_copies:
        return every_chunk
    required = required_values(condition)
    if not all(name in required for name in layout.index):
        return every_chunk
    counts = [len(required[name]) for name in layout.index]
    if math.prod(counts) > _MAX_HASHED_KEYS:
        return every_chunk
    combinations = zip(layout.index, np.indices(counts), strict=True)
    keys = pa.record_batch({name: gather(required[name], at.ravel()) for name, at in combinations})
    return set(bucket_numbers(keys, layout.index, layout.num_chunks).tolist())
