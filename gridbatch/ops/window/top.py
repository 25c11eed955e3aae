"""The first records of each key in some order, with few of the others sorted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather, head, rebatch, workable
from gridbatch.columns.buffers import Numbers, as_numbers, null_flags
from gridbatch.columns.encodings import decoded, decoded_batch
from gridbatch.columns.kernels.groups import Groups
from gridbatch.columns.keys.sort_keys import SortKeys, orderable
from gridbatch.columns.keys.words import word_readers
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.model.values import value
from gridbatch.ops.window.pieces import sorted_pieces
from gridbatch.ops.window.searching import run_edges

_STRETCH_ROWS = 32


@value
class Ranking:
    n: int
    by: tuple[str, ...]
    order_by: tuple[str, ...]
    descending: tuple[bool, ...]


def contenders(stream: Stream, ranking: Ranking, ws: Workspace, *, has_runs: bool) -> Stream:
    """Drop most records that cannot win, and leave the rest in order. Cheaper forms may come."""
    leading = stream.schema.field(ranking.order_by[0])

    def thinned(batch: pa.RecordBatch) -> pa.RecordBatch:
        values = decoded(batch.column(leading.name), leading.type)
        if values.null_count < len(values):
            keys = [batch.column(key) for key in ranking.by]
            scores = _scores(values, ranking.descending[0])
            rows = (_contending_in_runs if has_runs else _contending)(keys, scores, ranking.n)
            batch = gather(batch, rows)
        return decoded_batch(batch, stream.schema)

    batches = (workable if has_runs else rebatch)(stream.batches, ws.batch_bytes)
    return Stream(stream.schema, map(thinned, batches))


def _contending(keys: Sequence[pa.Array], scores: Numbers, n: int) -> Numbers:
    groups = Groups.by_hashing(keys, len(scores))
    if groups.count * n >= len(scores):
        return np.arange(len(scores))
    return np.flatnonzero(scores <= _bounds(groups, scores, n).take(groups.ids))


def _contending_in_runs(keys: Sequence[pa.Array], scores: Numbers, n: int) -> Numbers:
    """In long runs, the best of each few rows is enough to find a bound."""
    codes = [orderable(key.indices if pa.types.is_dictionary(key.type) else key) for key in keys]
    starts = SortKeys(codes, [False] * len(keys), len(scores)).starts()
    firsts = np.flatnonzero(starts)
    if len(firsts) * n >= len(scores):
        return np.arange(len(scores))
    sizes = np.diff(firsts, append=len(scores))
    sample, counts = scores, sizes
    if len(scores) >= 2 * _STRETCH_ROWS * n * len(firsts):
        starts[::_STRETCH_ROWS] = True
        stretches = np.flatnonzero(starts)
        sample = np.minimum.reduceat(scores, stretches)
        counts = np.diff(np.searchsorted(stretches, firsts), append=len(stretches))
    bounds = _bounds(Groups(np.arange(len(firsts)).repeat(counts), len(firsts)), sample, n)
    return np.flatnonzero(scores <= bounds.repeat(sizes))


def _bounds(groups: Groups, scores: Numbers, n: int) -> Numbers:
    """A key's scores are dealt into n heaps. The worst of their winners is a bound that n meet."""
    heaps = np.tile(np.arange(n) * groups.count, -(-len(scores) // n))[: len(scores)]
    heaps += groups.ids
    winners = Groups(heaps, n * groups.count).reduce(np.minimum, scores, _worst(scores))
    bounds: Numbers = winners.reshape(n, -1).max(axis=0)
    return bounds


def _scores(values: pa.Array, is_descending: bool) -> Numbers:
    """Numbers that never contradict the order. Some value is not null."""
    if values.type == pa.float64() and not np.isnan(as_numbers(values).min()):
        scores = -as_numbers(values) if is_descending else as_numbers(values)
    elif pa.types.is_integer((keys := orderable(values)).type):
        scores = ~as_numbers(keys) if is_descending else as_numbers(keys)
    else:
        # The first word of a column with nulls only says which they are.
        readers = list(word_readers(SortKeys([keys], [is_descending], len(keys))))
        readers = readers[bool(keys.null_count) :]
        scores = readers[0](None) if readers else np.zeros(len(keys), np.uint64)
    return np.where(null_flags(values), _worst(scores), scores) if values.null_count else scores


def _worst(scores: Numbers) -> float:
    return np.inf if scores.dtype.kind == "f" else np.iinfo(scores.dtype).max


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
