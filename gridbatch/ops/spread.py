"""The second half of a pivot: making one record of the cells of each key."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import concatenate, cut, empty_batch, gather
from gridbatch.columns.buffers import Flags, Numbers
from gridbatch.columns.constants import scalar
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.stream import Stream, Workspace

_CELL_BYTES = 16
Placer = Callable[[pa.RecordBatch], Numbers]
"""Says which of the new fields each cell belongs in, or -1 for none."""


def spread(
    cells: Stream,
    keys: Sequence[str],
    value: str,
    place: Placer,
    schema: pa.Schema,
    is_count: bool,
    ws: Workspace,
) -> Stream:
    """The cells are sorted by key. `schema` has the keys, and then the new fields."""
    width = len(schema) - len(keys)
    step = max(1, ws.batch_bytes // (_CELL_BYTES * max(1, width)))

    def records(batch: pa.RecordBatch, firsts: Numbers, stop: int) -> pa.RecordBatch:
        own = batch.slice(firsts[0], stop - firsts[0])
        groups, places = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=stop)), place(own)
        rows, grid = np.flatnonzero(places >= 0), np.full((width, len(firsts)), -1)
        grid[places[rows], groups[rows]] = rows
        values = gather(own[value], grid.ravel())
        if is_count:
            values = values.fill_null(scalar(0, values.type))
        columns = [gather(batch[key], firsts) for key in keys]
        columns += [values.slice(n * len(firsts), len(firsts)) for n in range(width)]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch, starts in _whole_keys(cells, keys, place):
            bounds = np.append(np.flatnonzero(starts), len(batch))
            for first in range(0, len(bounds) - 1, step):
                own = bounds[first : first + step + 1]
                yield from cut(records(batch, own[:-1], own[-1]), ws.batch_bytes)

    return Stream(schema, batches())


def _whole_keys(
    cells: Stream, keys: Sequence[str], place: Placer
) -> Iterator[tuple[pa.RecordBatch, Flags]]:
    """Batches that split no key, with flags for where one starts."""
    held = empty_batch(cells.schema)
    for batch, starts in key_runs(cells, keys):
        batch = concatenate([held, batch])
        starts = np.append(np.arange(len(held)) == 0, starts)
        last = np.flatnonzero(starts)[-1]
        yield batch.slice(0, last), starts[:last]
        # A key may have any number of cells that belong in no field. Its first stands for it.
        held = batch.slice(last)
        held = gather(held, np.flatnonzero((place(held) >= 0) | starts[last:]))
    # With no key there is one record, even for no cells.
    yield held, np.arange(len(held) if keys else 1) == 0
