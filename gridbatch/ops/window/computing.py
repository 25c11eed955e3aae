"""The new fields of one block of records."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import cut, gather, record_size_bound
from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_numbers
from gridbatch.columns.kernels.groups import Groups
from gridbatch.columns.stream import Workspace
from gridbatch.ops.aggregate.functions import Aggregation, State
from gridbatch.ops.aggregate.whole_groups import Collector, within_batch
from gridbatch.ops.window.all_values import DistinctCounts, lists, quantiles
from gridbatch.ops.window.blocks import Blocks
from gridbatch.ops.window.functions import PICKS, SHIFTS, Frame, WindowFunction
from gridbatch.ops.window.offsets import Offset
from gridbatch.ops.window.ranges import Ranges, state_of_ranges

_FARTHEST_ROWS = 2**61


class Shared:
    """What the blocks of one key work out only once. They are computed in order."""

    def __init__(self) -> None:
        self.key_states: dict[State, pa.Array] = {}
        self.distinct_counts: dict[tuple[State, Frame], DistinctCounts] = {}


class Computation:
    """Positions count records from the start of `blocks`."""

    def __init__(self, blocks: Blocks, number: int, shared: Shared, ws: Workspace) -> None:
        self._blocks, self._number, self._shared, self._ws = blocks, number, shared, ws
        self._block = blocks.open(number)
        self._positions = np.arange(*blocks.edges[number : number + 2])
        self._frames: dict[Frame, Ranges] = {}
        self._states: dict[tuple[State, Frame], pa.Array] = {}

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        functions = self._block.windowing.functions
        columns = [*self._block.batch.columns, *map(self._column, functions)]
        if all(function.function != "list" for function in functions):
            yield from cut(pa.RecordBatch.from_arrays(columns, schema=schema), self._ws.batch_bytes)
            return
        for rows in _with_room_for_lists(columns, self._ws.batch_bytes):
            pieces = [_spelled_out(column[rows]) for column in columns]
            yield from cut(pa.RecordBatch.from_arrays(pieces, schema=schema), self._ws.batch_bytes)

    def _column(self, function: WindowFunction) -> pa.Array:
        frame = self._block.windowing.frame_of(function)
        if (aggregation := function.aggregation) is not None:
            return self._aggregate(aggregation, frame)
        if function.function in PICKS:
            return self._pick(function, frame)
        return as_arrow(self._ranking(function))

    @cached_property
    def _key_edges(self) -> tuple[Numbers, Numbers]:
        return self._blocks.key_edges(self._number)

    @cached_property
    def _tie_edges(self) -> tuple[Numbers, Numbers]:
        return self._blocks.tie_edges(self._number)

    def _ranking(self, function: WindowFunction) -> Numbers:
        starts, stops = self._key_edges
        match function.function:
            case "row_number":
                return self._positions - starts + 1
            case "rank":
                return self._tie_edges[0] - starts + 1
            case "percent_rank":
                return (self._tie_edges[0] - starts) / np.maximum(stops - starts - 1, 1)
            case "cume_dist":
                return (self._tie_edges[1] - starts) / (stops - starts)
            case "ntile":
                rows = self._positions - starts
                size, num_longer = np.divmod(stops - starts, _in_reach(function.n))
                late = (rows - num_longer) // np.maximum(size, 1)
                return np.where(rows < num_longer * (size + 1), rows // (size + 1), late) + 1
        runs, outline = self._block.tie_starts.astype(np.int64).cumsum(), self._blocks.outline
        runs += 1 - runs.take(starts) if outline is None else outline.runs_before[self._number]
        return runs

    def _ranges(self, frame: Frame) -> Ranges:
        if frame not in self._frames:
            starts = self._edges(frame.start, frame.by_value, is_end=False)
            stops = self._edges(frame.end, frame.by_value, is_end=True)
            self._frames[frame] = Ranges(starts, np.maximum(starts, stops))
        return self._frames[frame]

    def _edges(self, offset: Offset | None, by_value: bool, *, is_end: bool) -> Numbers:
        if offset is None:
            return self._key_edges[is_end]
        if by_value and offset:
            return self._blocks.value_edges(self._number, offset, is_end=is_end)
        if by_value:
            return self._tie_edges[is_end]
        edges = self._positions + ((rows := _in_reach(offset)) + is_end)
        if rows:
            (np.minimum if rows > 0 else np.maximum)(edges, self._key_edges[rows > 0], out=edges)
        return edges

    def _pick(self, function: WindowFunction, frame: Frame) -> pa.Array:
        assert function.field is not None
        batch = self._block.batch
        wanted, exists = self._picked(function, frame)
        nothing = batch.column(function.field)[:0]
        values = self._blocks.take(function.field, np.where(exists, wanted, -1), nothing)
        if function.other is None or pa.types.is_null((defaults := batch[function.other]).type):
            return values
        both = pa.concat_arrays([values.cast(defaults.type), defaults])
        return gather(both, np.arange(len(values)) + len(values) * ~exists)

    def _picked(self, function: WindowFunction, frame: Frame) -> tuple[Numbers, Flags]:
        """The position of the record whose value each takes, and whether there is one."""
        if function.function in SHIFTS:
            wanted = self._positions + (rows := _in_reach(frame.start))
            return wanted, wanted < self._key_edges[1] if rows > 0 else wanted >= self._key_edges[0]
        ranges = self._ranges(frame)
        skipped = _in_reach(function.n) - 1 if function.function == "nth_value" else 0
        wanted = ranges.stops - 1 if function.function == "last_value" else ranges.starts + skipped
        return wanted, ranges.size() > skipped

    def _aggregate(self, aggregation: Aggregation, frame: Frame) -> pa.Array:
        is_by_key = frame.is_whole and aggregation.function != "list"
        if not is_by_key and self._blocks.outline is None and aggregation.field is not None:
            values = self._block.batch.column(aggregation.field)
            if (
                plain := self._ranges(frame).plain_result(aggregation.function, values)
            ) is not None:
                return plain
        for state in aggregation.states:
            if (state, frame) not in self._states:
                self._states[state, frame] = (
                    self._of_keys(state) if is_by_key else self._of_frames(state, frame)
                )
        states = {state.name: self._states[state, frame] for state in aggregation.states}
        results = aggregation.result(pa.record_batch(states))
        return gather(results, self._block.groups.ids) if is_by_key else results

    def _of_keys(self, state: State) -> pa.Array:
        batch, outline = self._block.batch, self._blocks.outline
        if outline is None:
            if state.merges:
                return state.of_records(batch, self._block.groups, batch.schema)
            return within_batch(state, batch.column(state.field), self._block.groups)
        if state not in self._shared.key_states and state.merges:
            self._shared.key_states[state] = outline.state(state, 0, len(outline.rows))
        elif state not in self._shared.key_states:
            collector = Collector(state, self._ws)
            for values in self._blocks.values(state.field or "", 0, int(outline.edges[-1])):
                collector.add(values)
            self._shared.key_states[state] = collector.result()
        return self._shared.key_states[state]

    def _of_frames(self, state: State, frame: Frame) -> pa.Array:
        ranges, edges = self._ranges(frame), self._blocks.edges
        if state.field is None:
            return as_arrow(ranges.size())
        if not state.merges:
            return self._of_all_values(state, state.field, frame)
        if self._blocks.outline is None:
            return state_of_ranges(state, self._block.batch, ranges)
        cuts = np.union1d(
            np.searchsorted(ranges.starts, edges), np.searchsorted(ranges.stops, edges, "right")
        )
        pieces = [
            self._across_blocks(state, ranges.starts[first:stop], ranges.stops[first:stop])
            for first, stop in itertools.pairwise(np.union1d(cuts, [0, ranges.count]))
        ]
        return pa.concat_arrays(pieces)

    def _across_blocks(self, state: State, starts: Numbers, stops: Numbers) -> pa.Array:
        """For frames that all start in one block, and all stop in one."""
        blocks, edges, count = self._blocks, self._blocks.edges, len(starts)
        assert blocks.outline is not None
        if (starts == stops).all():
            nowhere = np.zeros(count, np.int64)
            return state_of_ranges(state, self._block.batch[:1], Ranges(nowhere, nowhere))

        def within(number: int) -> pa.Array:
            low, high = max(starts[0], edges[number]), min(stops[-1], edges[number + 1])
            records = blocks.open(number).batch[low - edges[number] : high - edges[number]]
            ranges = Ranges(starts.clip(low, high) - low, stops.clip(low, high) - low)
            return state_of_ranges(state, records, ranges)

        first, last = blocks.number_of(starts[0]), blocks.number_of(stops[-1] - 1)
        # The blocks that are wholly in every frame.
        inner = range(first + (starts[-1] > edges[first]), last + (stops[0] == edges[last + 1]))
        parts = [within(first)] if first not in inner else []
        if inner:
            whole = blocks.outline.state(state, inner.start, inner.stop)
            parts.append(gather(whole, np.zeros(count, np.int64)))
        if last not in inner and last != first:
            parts.append(within(last))
        if len(parts) == 1:
            return parts[0]
        partials = pa.record_batch([pa.concat_arrays(parts)], [state.name])
        return state.of_partials(partials, Groups(np.tile(np.arange(count), len(parts)), count))

    def _of_all_values(self, state: State, field: str, frame: Frame) -> pa.Array:
        blocks, ranges = self._blocks, self._ranges(frame)
        nothing = self._block.batch.column(field)[:0]
        if state.kind == "list":
            return lists(blocks, field, nothing, ranges)
        if state.kind == "quantile":
            return quantiles(blocks, field, nothing, state.fraction, ranges, self._ws)
        if (state, frame) not in self._shared.distinct_counts:
            values = blocks.values(field, 0, int(blocks.edges[-1]))
            self._shared.distinct_counts[state, frame] = DistinctCounts(
                values, nothing.type, self._ws
            )
        return self._shared.distinct_counts[state, frame].of_next(ranges)


def _in_reach(rows: Offset | None) -> int:
    assert isinstance(rows, int)
    return max(-_FARTHEST_ROWS, min(rows, _FARTHEST_ROWS))


def _with_room_for_lists(columns: list[pa.Array], batch_bytes: int) -> Iterator[slice]:
    sizes_bytes = [
        as_numbers(column.sizes) * (8 + record_size_bound(pa.record_batch([column.values], [""])))
        for column in columns
        if pa.types.is_large_list_view(column.type)
    ]
    reached = np.cumsum(np.sum(sizes_bytes, axis=0)) // max(1, batch_bytes)
    cuts = [0, *(np.flatnonzero(np.diff(reached)) + 1), len(columns[0])]
    return itertools.starmap(slice, itertools.pairwise(cuts))


def _spelled_out(column: pa.Array) -> pa.Array:
    if not pa.types.is_large_list_view(column.type):
        return column
    offsets = as_arrow(np.append(0, np.cumsum(as_numbers(column.sizes))).astype(np.int32))
    return pa.ListArray.from_arrays(offsets, column.flatten(), mask=column.is_null())
