"""The first records of each key in some order, with few of the others sorted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather, head, rebatch
from gridbatch.columns.buffers import Numbers, as_numbers, null_flags
from gridbatch.columns.encodings import decoded, decoded_batch
from gridbatch.columns.kernels.groups import Groups
from gridbatch.columns.keys.sort_keys import SortKeys, orderable
from gridbatch.columns.keys.words import word_readers
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.window.offsets import run_edges
from gridbatch.ops.window.pieces import small_batches, sorted_pieces


@dataclass(frozen=True)
class Ranking:
    n: int
    by: tuple[str, ...]
    order_by: tuple[str, ...]
    descending: tuple[bool, ...]


def contenders(stream: Stream, ranking: Ranking, ws: Workspace, *, has_runs: bool) -> Stream:
    """Drop most records that cannot win, and leave the rest in order. Cheaper forms may come."""

    def thinned(batch: pa.RecordBatch) -> pa.RecordBatch:
        groups = _groups(batch, ranking.by, has_runs)
        if groups.count * ranking.n < len(batch) // 2:
            field = stream.schema.field(ranking.order_by[0])
            leading = decoded(batch.column(field.name), field.type)
            rows = _contending_rows(leading, ranking.descending[0], groups, ranking.n)
            batch = gather(batch, rows)
        return decoded_batch(batch, stream.schema)

    batches = (
        small_batches(stream.batches, ws) if has_runs else rebatch(stream.batches, ws.batch_bytes)
    )
    return Stream(stream.schema, map(thinned, batches))


def _groups(batch: pa.RecordBatch, by: Sequence[str], has_runs: bool) -> Groups:
    keys = [batch.column(key) for key in by]
    if not has_runs:
        return Groups.by_hashing(keys, len(batch))
    codes = [orderable(key.indices if pa.types.is_dictionary(key.type) else key) for key in keys]
    firsts = np.flatnonzero(SortKeys(codes, [False] * len(by), len(batch)).starts())
    return Groups(np.arange(len(firsts)).repeat(np.diff(firsts, append=len(batch))), len(firsts))


def _contending_rows(values: pa.Array, is_descending: bool, groups: Groups, n: int) -> Numbers:
    """A key's rows are dealt into n heaps. The worst of their winners is a bound that n meet."""
    if values.null_count == len(values):
        return np.arange(len(values))
    scores = _scores(orderable(values), is_descending)
    worst = np.iinfo(scores.dtype).max
    if values.null_count:
        scores = np.where(null_flags(values), worst, scores)
    heaps = np.tile(np.arange(n) * groups.count, -(-len(scores) // n))[: len(scores)]
    heaps += groups.ids
    winners = Groups(heaps, n * groups.count).reduce(np.minimum, scores, worst)
    return np.flatnonzero(scores <= winners.reshape(n, -1).max(axis=0).take(groups.ids))


def _scores(values: pa.Array, is_descending: bool) -> Numbers:
    """Integers that never contradict the order."""
    if pa.types.is_integer(values.type):
        return ~as_numbers(values) if is_descending else as_numbers(values)
    readers = list(word_readers(SortKeys([values], [is_descending], len(values))))
    # The first word of a column with nulls only says which they are.
    readers = readers[bool(values.null_count) :]
    return readers[0](None) if readers else np.zeros(len(values), np.uint64)


def first_of_each_key(
    stream: Stream, ranking: Ranking, ws: Workspace, *, is_sorted: bool
) -> Stream:
    """Each key's records are side by side. Unless `is_sorted`, they are put in order first."""
    ranking = replace(ranking, order_by=()) if is_sorted else ranking

    def batches() -> Iterator[pa.RecordBatch]:
        for piece in sorted_pieces(stream, ranking.by, ranking.order_by, ranking.descending, ws):
            if isinstance(piece, tuple):
                batch, starts = piece
                places = np.arange(len(batch)) - run_edges(starts)[0]
                yield gather(batch, np.flatnonzero(places < ranking.n))
            else:
                yield from head(Stream(stream.schema, piece), ranking.n).batches
                for _ in piece:
                    pass

    return Stream(stream.schema, batches())
