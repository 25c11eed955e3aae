"""Distinct counts, quantiles and lists of frames, which partial results cannot give."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import MAX_BATCH_BYTES, gather
from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, null_flags
from gridbatch.columns.kernels import statistics
from gridbatch.columns.kernels.groups import present
from gridbatch.columns.keys.cursor import Cursor
from gridbatch.columns.keys.permutation import sort_order
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.keys.sort_keys import SortKeys, orderable
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.model.errors import SchemaError
from gridbatch.ops.sort.external import sort
from gridbatch.ops.window.blocks import Blocks
from gridbatch.ops.window.ranges import Ranges, ranks_of, totals_before

_MAX_FRINGE_BLOCKS = 3
_REPEATS = pa.schema({"earlier": pa.int64(), "later": pa.int64()})


def lists(blocks: Blocks, field: str, nothing: pa.Array, ranges: Ranges) -> pa.Array:
    """As views, since together they may be very long."""
    first, held, held_bytes = int(ranges.starts[0]), [nothing], 0
    for values in blocks.values(field, first, int(ranges.stops[-1])):
        held.append(values)
        if (held_bytes := held_bytes + values.nbytes) > 2 * MAX_BATCH_BYTES:
            raise SchemaError(
                f"window: a frame's list of {field!r} takes more than 1 GiB, which is too large"
                " for one record. Narrow the frame."
            )
    starts, sizes = as_arrow(ranges.starts - first), ranges.size()
    return pa.LargeListViewArray.from_arrays(
        starts, as_arrow(sizes), pa.concat_arrays(held), mask=as_arrow(sizes == 0)
    )


class DistinctCounts:
    """A frame has as many values as records, less the repeats within it.

    A repeat is a record and the next with its value, or a null and itself. As the frames move on,
    repeats come in by their later positions and leave by their earlier ones.
    """

    def __init__(self, values: Iterator[pa.Array], kind: pa.DataType, ws: Workspace) -> None:
        repeats = Spool(ws, ws.memory_bytes // 16)
        for batch in _repeats(values, kind, ws):
            repeats.append(batch)
        ws = replace(ws, memory_bytes=ws.memory_bytes // 2)
        self._coming, self._leaving = (
            Cursor(
                sort(Stream(_REPEATS, batches), [end], ws).batches, partial(SortKeys.of, keys=[end])
            )
            for batches, end in ((iter(repeats), "later"), (repeats.drain(), "earlier"))
        )
        self._last_start = self._num_repeats = 0

    def of_next(self, ranges: Ranges) -> pa.Array:
        changes = np.zeros(ranges.count, np.int64)
        starts_before = np.append(self._last_start, ranges.starts)
        for earlier, later in _before(self._coming, int(ranges.stops[-1])):
            steps = np.searchsorted(ranges.stops, later, "right")
            changes += np.bincount(steps[earlier >= starts_before[steps]], minlength=ranges.count)
        for earlier, later in _before(self._leaving, int(ranges.starts[-1])):
            steps = np.searchsorted(ranges.starts, earlier, "right")
            changes -= np.bincount(steps[later < ranges.stops[steps]], minlength=ranges.count)
        repeats = self._num_repeats + changes.cumsum()
        self._last_start, self._num_repeats = ranges.starts[-1], repeats[-1]
        return as_arrow(ranges.size() - repeats)


def _repeats(
    values: Iterator[pa.Array], kind: pa.DataType, ws: Workspace
) -> Iterator[pa.RecordBatch]:
    schema = pa.schema({"value": kind, "position": pa.int64()})

    def numbered() -> Iterator[pa.RecordBatch]:
        start = 0
        for column in values:
            yield pa.record_batch([column, as_arrow(start + np.arange(len(column)))], schema=schema)
            start += len(column)

    previous = 0
    for batch, is_first in key_runs(sort(Stream(schema, numbered()), ["value"], ws), ["value"]):
        later, nulls = as_numbers(batch.column("position")), null_flags(batch.column("value"))
        earlier = np.where(nulls, later, np.append(previous, later[:-1]))
        previous, rows = later[-1], np.flatnonzero(nulls | ~is_first)
        yield pa.record_batch([as_arrow(earlier[rows]), as_arrow(later[rows])], schema=_REPEATS)


def _before(cursor: Cursor, position: int) -> Iterator[list[Numbers]]:
    bound = SortKeys([as_arrow(np.array([position]))], [False], 1).row(0)
    while keyed := cursor.pop_before(bound, inclusive=False):
        yield list(map(as_numbers, keyed.batch.columns))
        cursor.refill()


def quantiles(
    blocks: Blocks, field: str, nothing: pa.Array, fraction: float, ranges: Ranges, ws: Workspace
) -> pa.Array:
    """Of the core that wide frames share, only the values near the quantile are held."""
    starts, stops = ranges.starts, ranges.stops
    first, core_start, core_stop, last = map(int, (starts[0], starts[-1], stops[0], stops[-1]))
    room = _MAX_FRINGE_BLOCKS * int(np.diff(blocks.edges).max())
    if last - first <= room:
        core_start = core_stop = first
    elif last - first - max(0, core_stop - core_start) > room:
        middle = ranges.count // 2
        halves = (
            Ranges(starts[rows], stops[rows]) for rows in (slice(middle), slice(middle, None))
        )
        return pa.concat_arrays(
            [quantiles(blocks, field, nothing, fraction, h, ws) for h in halves]
        )
    fringes = [*blocks.values(field, first, core_start), *blocks.values(field, core_stop, last)]
    fringe = pa.concat_arrays([nothing, *fringes])
    num_before = core_start - first - fringe[: core_start - first].null_count
    ranges = Ranges(starts - first, stops - first - (core_stop - core_start)).among(present(fringe))
    fringe, core = fringe.drop_null(), partial(blocks.values, field, core_start, core_stop)
    counts = ranges.size() + sum(len(values) - values.null_count for values in core())
    ranks, steps = statistics.quantile_ranks(counts, fraction)
    skipped = max(0, int(ranks.min()) - len(fringe))
    near = pa.concat_arrays(
        [nothing, *_in_order(core(), nothing.type, skipped, int(ranks.max()) + 2, ws)]
    )
    values = pa.concat_arrays([fringe[:num_before], near, fringe[num_before:]])
    order = sort_order(SortKeys([orderable(values)], [False], len(values)))
    wanted = np.stack([ranks, ranks + (steps > 0)]) - skipped
    found = _nth_least(ranks_of(order), ranges.starts, ranges.stops + len(near), wanted)
    low, high = (gather(values, rows) for rows in np.append(order, -1)[np.where(counts, found, -1)])
    return statistics.interpolate(low, high, steps, fraction)


def _in_order(
    values: Iterator[pa.Array], kind: pa.DataType, start: int, stop: int, ws: Workspace
) -> Iterator[pa.Array]:
    """Those that are not null, and would be from `start` to `stop` once sorted."""
    schema = pa.schema({"value": kind})
    batches = (pa.record_batch([column.drop_null()], schema=schema) for column in values)
    for batch in sort(Stream(schema, batches), ["value"], ws).batches:
        yield pa.concat_arrays([batch.column(0)[max(0, start) : stop]])
        start, stop = start - len(batch), stop - len(batch)
        if stop <= 0:
            return


def _nth_least(ranks: Numbers, starts: Numbers, stops: Numbers, wanted: Numbers) -> Numbers:
    """Find them bit by bit from the top, as in a wavelet matrix."""
    wanted = wanted.astype(np.int32)
    starts, stops = (np.tile(ends.astype(np.int32), (len(wanted), 1)) for ends in (starts, stops))
    found = np.zeros_like(wanted)
    for bit in reversed(range(len(ranks).bit_length())):
        is_low = ranks & (1 << bit) == 0
        lows = totals_before(is_low).astype(np.int32)
        low_starts, low_stops = lows.take(starts), lows.take(stops)
        num_lows = low_stops - low_starts
        is_high = wanted >= num_lows
        wanted -= num_lows * is_high
        found += found + is_high
        starts = low_starts + (starts - 2 * low_starts + lows[-1]) * is_high
        stops = low_stops + (stops - 2 * low_stops + lows[-1]) * is_high
        ranks = np.concatenate([ranks.compress(is_low), ranks.compress(~is_low)])
    return found
