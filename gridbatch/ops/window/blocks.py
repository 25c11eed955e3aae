"""Records in order, of which only a few blocks are in memory at a time.

A key that takes several blocks has an outline, with a row for each block: its size, its ties, its
first and last values and its partial aggregates. So only the blocks in which a frame starts or ends
have to be opened, and the others may as well lie on another node.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import detach, empty_batch, gather
from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_numbers
from gridbatch.columns.kernels.groups import Groups
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.model.values import value
from gridbatch.ops.aggregate.functions import State, states_of
from gridbatch.ops.window.functions import Windowing
from gridbatch.ops.window.offsets import Offset, measurable, moved
from gridbatch.ops.window.searching import places_among, run_edges

_OPEN_BLOCKS = 4
_COUNTS = ("records", "runs of ties", "first ties", "last ties")


@value
class Block:
    batch: pa.RecordBatch
    key_starts: Flags
    windowing: Windowing

    @classmethod
    def of_one_key(cls, batch: pa.RecordBatch, windowing: Windowing) -> "Block":
        starts = np.zeros(len(batch), np.bool_)
        starts[:1] = True
        return cls(batch, starts, windowing)

    @cached_property
    def groups(self) -> Groups:
        firsts = np.flatnonzero(self.key_starts)
        sizes = np.diff(firsts, append=len(self.batch))
        return Groups(np.arange(len(firsts)).repeat(sizes), len(firsts), sizes, firsts)

    @cached_property
    def tie_starts(self) -> Flags:
        return self.key_starts | SortKeys.of(self.batch, self.windowing.order_by).starts()

    @property
    def order_values(self) -> pa.Array:
        return self.batch.column(self.windowing.order_by[0])

    def places_of(self, ends: pa.Array, is_past: Flags) -> Numbers:
        """Among several keys, each record seeks one end within its own."""
        keys = [as_arrow(self.groups.ids)] if self.key_starts[1:].any() else []
        descending = [False] * len(keys) + [self.windowing.descending[0]]
        known = SortKeys([*keys, measurable(self.order_values)], descending, len(self.batch))
        return places_among(known, SortKeys([*keys, ends], descending, len(ends)), is_past)

    def outlined(self) -> pa.RecordBatch:
        """Its row of an outline."""
        count, ties = len(self.batch), np.flatnonzero(self.tie_starts)
        counts = (count, len(ties), ties[1] if len(ties) > 1 else count, count - ties[-1])
        columns = {name: as_arrow(np.array([n])) for name, n in zip(_COUNTS, counts, strict=True)}
        for name in self.windowing.order_by:
            columns[f"first of {name}"] = self.batch.column(name)[:1]
            columns[f"last of {name}"] = self.batch.column(name)[-1:]
        whole = Groups.by_hashing([], count)
        for state in _merging_states(self.windowing):
            columns[state.name] = state.of_records(self.batch, whole, self.batch.schema)
        return detach(pa.record_batch(columns))


def _merging_states(windowing: Windowing) -> Sequence[State]:
    return states_of([f.aggregation for f in windowing.functions if f.aggregation])[0]


def outline_schema(schema: pa.Schema, windowing: Windowing) -> pa.Schema:
    one_record = gather(empty_batch(schema), np.array([-1]))
    return Block.of_one_key(one_record, windowing).outlined().schema


class Outline:
    """Positions count records from the start of the key."""

    def __init__(self, rows: pa.RecordBatch, windowing: Windowing) -> None:
        self.rows, self._windowing = rows, windowing
        sizes, runs, first_ties, last_ties = (as_numbers(rows.column(name)) for name in _COUNTS)
        self.edges = np.append(0, np.cumsum(sizes))
        starts, stops = self.edges[:-1], self.edges[1:]
        firsts, lasts = (
            SortKeys.of(rows, [f"{end} of {name}" for name in windowing.order_by])
            for end in ("first", "last")
        )
        goes_on = firsts.slice(1, len(rows)).equals(lasts.slice(0, len(rows) - 1))
        continues, is_continued = np.append(False, goes_on), np.append(goes_on, False)
        self.runs_before = np.cumsum(runs - continues) - runs
        """How many runs of ties end before each block."""
        last_starts = np.maximum.accumulate(np.where(continues & (runs == 1), 0, stops - last_ties))
        first_stops = np.where(is_continued & (runs == 1), stops[-1], starts + first_ties)
        first_stops = np.minimum.accumulate(first_stops[::-1])[::-1]
        self.tie_starts = np.where(continues, np.roll(last_starts, 1), starts)
        """Where the ties of each block's first record start."""
        self.tie_stops = np.where(is_continued, np.roll(first_stops, -1), stops)

    def order_values(self, end: str) -> pa.Array:
        return self.rows.column(f"{end} of {self._windowing.order_by[0]}")

    def blocks_of(self, ends: pa.Array, is_past: Flags) -> Numbers:
        """The block in which each falls, or the last."""
        descending, count = self._windowing.descending, len(self.rows)
        lasts = SortKeys([measurable(self.order_values("last"))], descending, count)
        places = places_among(lasts, SortKeys([ends], descending, len(ends)), is_past)
        return np.minimum(places, count - 1)

    def state(self, state: State, first_block: int, stop_block: int) -> pa.Array:
        rows = self.rows.select([state.name])[first_block:stop_block]
        return state.of_partials(rows, Groups.by_hashing([], len(rows)))


class Blocks:
    """Whole keys in one block, or one key in the blocks of an outline."""

    def __init__(self, load: Callable[[int], Block], outline: Outline | None = None) -> None:
        self.open = functools.lru_cache(_OPEN_BLOCKS)(load)
        self.outline = outline
        self.edges = np.array([0, len(load(0).batch)]) if outline is None else outline.edges

    def number_of(self, position: int) -> int:
        return int(np.searchsorted(self.edges, position, "right")) - 1

    def key_edges(self, number: int) -> tuple[Numbers, Numbers]:
        """For each record of a block, where its key starts and stops."""
        if self.outline is None:
            return run_edges(self.open(0).key_starts)
        count = self.edges[number + 1] - self.edges[number]
        return np.zeros(count, np.int64), np.full(count, self.edges[-1])

    def tie_edges(self, number: int) -> tuple[Numbers, Numbers]:
        starts, stops = run_edges(self.open(number).tie_starts)
        if self.outline is not None:
            first_stop, last_start = stops[0], starts[-1]
            starts, stops = starts + self.edges[number], stops + self.edges[number]
            starts[:first_stop] = self.outline.tie_starts[number]
            stops[last_start:] = self.outline.tie_stops[number]
        return starts, stops

    def value_edges(self, number: int, offset: Offset, *, is_end: bool) -> Numbers:
        block = self.open(number)
        is_descending = block.windowing.descending[0]
        ends, is_past = moved(
            block.order_values, offset, is_end=is_end, is_descending=is_descending
        )
        if self.outline is None:
            return block.places_of(ends, is_past)
        places = [
            self.edges[found] + self.open(found).places_of(ends[rows], is_past[rows])
            for found, rows in _runs(self.outline.blocks_of(ends, is_past))
        ]
        return np.concatenate(places)

    def take(self, field: str, positions: Numbers, nothing: pa.Array) -> pa.Array:
        """The positions ascend, but for those of -1, which give nulls of the type of `nothing`."""
        if self.outline is None:
            return gather(self.open(0).batch.column(field), positions)
        rows = np.flatnonzero(positions >= 0)
        pieces = [nothing]
        positions, places = positions.take(rows), np.full(len(positions), -1)
        places[rows] = np.arange(len(rows))
        cuts = np.searchsorted(positions, self.edges)
        for number in map(int, np.flatnonzero(np.diff(cuts))):
            own = positions[cuts[number] : cuts[number + 1]] - self.edges[number]
            pieces.append(pa.concat_arrays([gather(self.open(number).batch.column(field), own)]))
        return gather(pa.concat_arrays(pieces), places)

    def values(self, field: str, start: int, stop: int) -> Iterator[pa.Array]:
        if start >= stop:
            return
        for number in range(self.number_of(start), self.number_of(stop - 1) + 1):
            first = int(self.edges[number])
            yield self.open(number).batch.column(field)[max(0, start - first) : stop - first]


def _runs(numbers: Numbers) -> Iterator[tuple[int, slice]]:
    cuts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1), len(numbers)]
    return ((int(numbers[cuts[n]]), slice(cuts[n], cuts[n + 1])) for n in range(len(cuts) - 1))
