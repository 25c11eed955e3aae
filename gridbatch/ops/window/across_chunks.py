"""A window over a whole table, whose chunks are in order and are worked on at once.

Each chunk outlines its blocks. From the outline of them all, it knows which blocks to lend to which
other chunk: those in which that one's frames start or end.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import concatenate
from gridbatch.columns.buffers import as_arrow, as_numbers
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.window.blocks import Block, Blocks, Outline, outline_schema
from gridbatch.ops.window.functions import PICKS, RANKINGS, WindowFunction, Windowing
from gridbatch.ops.window.offsets import Offset, moved
from gridbatch.ops.window.pieces import small_batches
from gridbatch.ops.window.streams import computed

_CHUNK = "chunk"


def can_split(windowing: Windowing) -> bool:
    """Not so where a chunk would need all the values up to an end of the table."""
    frames = {f: windowing.frame_of(f) for f in windowing.functions if f.needs_all_values}
    return all(
        function.function != "count_distinct" and None not in (frame.start, frame.end)
        for function, frame in frames.items()
    )


def borrows(windowing: Windowing) -> bool:
    """Whether a chunk may need records of another, beside its outline."""
    frames = map(windowing.frame_of, windowing.functions)
    picks = any(function.function in PICKS for function in windowing.functions)
    return picks or any(frame.start or frame.end for frame in frames)


def outline_chunk(stream: Stream, windowing: Windowing, chunk: int, ws: Workspace) -> Stream:
    frames = [frame for frame in map(windowing.frame_of, windowing.functions) if not frame.by_value]
    reaches = [abs(end) for f in frames for end in (f.start, f.end) if isinstance(end, int)]
    blocks = _with_short_ends(small_batches(stream.batches, ws), max([1, *reaches]))
    rows = (Block.of_one_key(batch, windowing).outlined() for batch in blocks)
    schema = outline_schema(stream.schema, windowing).append(pa.field(_CHUNK, pa.int64()))
    return Stream(schema, (row.append_column(_CHUNK, as_arrow(np.array([chunk]))) for row in rows))


def _with_short_ends(batches: Iterator[pa.RecordBatch], count: int) -> Iterator[pa.RecordBatch]:
    """So that a neighbour borrows no more than it needs."""
    pairs = itertools.pairwise(itertools.chain(batches, [None]))
    for number, (batch, following) in enumerate(pairs):
        assert batch is not None
        cuts = [count] * (number == 0) + [len(batch) - count] * (following is None)
        edges = np.unique(np.clip([0, *cuts, len(batch)], 0, len(batch)))
        yield from (batch[start:stop] for start, stop in itertools.pairwise(edges))


class SplitTable:
    def __init__(self, outline_rows: pa.RecordBatch, windowing: Windowing) -> None:
        self._windowing, self._rows = windowing, outline_rows
        self._chunks = as_numbers(outline_rows.column(_CHUNK))

    @cached_property
    def _outline(self) -> Outline:
        return Outline(self._rows, self._windowing)

    def lent(self, stream: Stream, chunk: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """This chunk's blocks, each with a chunk that borrows it."""
        if not (own := self._blocks_of(chunk)):
            return
        borrowers = defaultdict(list)
        for other in np.unique(self._chunks).tolist():
            for span in self._needed(other) if other != chunk else ():
                for number in range(max(span.start, own.start), min(span.stop, own.stop)):
                    borrowers[number].append(other)
        for number, batch in zip(own, self._cut(stream.batches, own), strict=True):
            yield from ((other, batch) for other in set(borrowers[number]))

    def window(self, stream: Stream, borrowed: Stream | None, chunk: int, ws: Workspace) -> Stream:
        schema, own = self._windowing.result_schema(stream.schema), self._blocks_of(chunk)

        def batches() -> Iterator[pa.RecordBatch]:
            with Spool(ws) as spool:
                others = sorted(set().union(*self._needed(chunk)).difference(own))
                lent = self._cut(borrowed.batches, others) if borrowed else ()
                for batch in itertools.chain(lent, self._cut(stream.batches, own)):
                    spool.append(batch)
                places = dict(zip([*others, *own], range(spool.num_batches), strict=True))

                def load(number: int) -> Block:
                    return Block.of_one_key(spool[places[number]], self._windowing)

                yield from computed(Blocks(load, self._outline), own, schema, ws)

        return Stream(schema, batches() if own else iter(()))

    def _blocks_of(self, chunk: int) -> range:
        return range(*np.searchsorted(self._chunks, [chunk, chunk + 1]))

    def _cut(
        self, batches: Iterator[pa.RecordBatch], numbers: Sequence[int]
    ) -> Iterator[pa.RecordBatch]:
        rest = None
        for number in numbers:
            pieces, missing = [], int(np.diff(self._outline.edges[number : number + 2])[0])
            while missing:
                rest = rest if rest is not None and len(rest) else next(batches)
                pieces.append(rest[:missing])
                rest, missing = rest[missing:], missing - len(pieces[-1])
            yield concatenate(pieces)

    def _needed(self, chunk: int) -> list[range]:
        """The blocks that a chunk may open."""
        own, edges = self._blocks_of(chunk), self._outline.edges
        spans = [span for f in self._windowing.functions for span in self._positions(f, own)]
        return [
            range(np.searchsorted(edges, first, "right") - 1, np.searchsorted(edges, last, "right"))
            for low, high in spans
            for first, last in [(max(low, 0), min(high, int(edges[-1]) - 1))]
            if first <= last
        ]

    def _positions(self, function: WindowFunction, own: range) -> list[tuple[int, int]]:
        """The first and last of each stretch of records that it may read."""
        if function.function in RANKINGS:
            return []
        frame = self._windowing.frame_of(function)
        starts = self._travel(frame.start, frame.by_value, own, is_end=False)
        ends = self._travel(frame.end, frame.by_value, own, is_end=True)
        if function.needs_all_values:
            return [(starts[0], ends[1]), starts, ends]
        spans = [
            span for span, end in ((starts, frame.start), (ends, frame.end)) if end is not None
        ]
        if function.function not in PICKS:
            return spans
        if function.function == "last_value":
            return [*spans, (ends[0] - frame.by_value, ends[1])]
        skipped = function.n - 1 if function.function == "nth_value" else 0
        return [*spans, (starts[0] + skipped, starts[1] + skipped)]

    def _travel(
        self, offset: Offset | None, by_value: bool, own: range, *, is_end: bool
    ) -> tuple[int, int]:
        """Between which positions one end of a frame moves, over a chunk's records."""
        outline, edges = self._outline, self._outline.edges
        if offset is None:
            return (int(edges[-1]) - 1,) * 2 if is_end else (0, 0)
        if not by_value or not offset:  # Ties are in one chunk.
            rows = offset if isinstance(offset, int) else 0
            return int(edges[own.start]) + rows, int(edges[own.stop]) - 1 + rows
        first, last = outline.order_values("first"), outline.order_values("last")
        values = pa.concat_arrays([first.slice(own.start, 1), last.slice(own.stop - 1, 1)])
        is_descending = self._windowing.descending[0]
        low, high = outline.blocks_of(
            *moved(values, offset, is_end=is_end, is_descending=is_descending)
        )
        return int(edges[low]), int(edges[high + 1]) - 1
