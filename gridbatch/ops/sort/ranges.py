"""Range partitioning for a total sort: sample the keys, choose splitters, route by them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import concatenate, detach, empty_batch, gather
from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers
from gridbatch.columns.encodings import with_decoded
from gridbatch.columns.keys.hashing import scramble
from gridbatch.columns.keys.searching import locate
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.ops.distribute import Router
from gridbatch.ops.sort.external import sort

_SAMPLE_RECORDS = 1024
_SAMPLED_TEXT_LENGTH = 1024
_WEIGHT_FIELD = "__gridbatch_weight"


def sample_keys(stream: Stream, keys: Sequence[str]) -> pa.RecordBatch:
    """Some keys, and last the number of records that each stands for.

    Each position draws a fixed lot and the lowest lots win, so batch sizes change nothing.
    """
    fields = list(dict.fromkeys(keys))
    sample = empty_batch(stream.schema).select(fields)
    lots: Numbers = np.empty(0, np.uint64)
    num_records = 0
    for batch in stream.batches:
        drawn = scramble(np.arange(num_records, num_records + batch.num_rows, dtype=np.uint64))
        num_records += batch.num_rows
        rows = np.flatnonzero(drawn <= (lots[-1] if len(lots) == _SAMPLE_RECORDS else 2**64 - 1))
        if len(rows):
            if len(rows) > _SAMPLE_RECORDS:
                last = np.partition(drawn, _SAMPLE_RECORDS - 1)[_SAMPLE_RECORDS - 1]
                rows = np.flatnonzero(drawn <= last)
            columns = [_shortened(gather(batch.column(name), rows)) for name in fields]
            lots = np.append(lots, drawn[rows])
            winners = np.argsort(lots)[:_SAMPLE_RECORDS]
            entrants = pa.RecordBatch.from_arrays(columns, schema=sample.schema)
            sample, lots = gather(concatenate([sample, entrants]), winners), lots[winners]
    weights = np.full(len(lots), num_records / max(1, len(lots)))
    return sample.append_column(_WEIGHT_FIELD, as_arrow(weights))


def _shortened(column: pa.Array) -> pa.Array:
    """A splitter need not be a real key, so a huge key need not make a huge sample."""
    if column.type in (pa.string(), pa.large_string()):
        return pc.utf8_slice_codeunits(column, 0, _SAMPLED_TEXT_LENGTH)
    if column.type in (pa.binary(), pa.large_binary()):
        return pc.binary_slice(column, 0, _SAMPLED_TEXT_LENGTH)
    return column


def choose_splitters(
    samples: Stream,
    keys: Sequence[str],
    descending: Sequence[bool] | None,
    num_chunks: int,
    ws: Workspace,
) -> pa.RecordBatch:
    """The last key of each chunk but the last, or no keys if there are no samples."""
    total_weight = 0.0

    def weighed() -> Iterator[pa.RecordBatch]:
        nonlocal total_weight
        for batch in samples.batches:
            total_weight += _whole_weights(batch).sum()
            yield batch

    splitters = [empty_batch(samples.schema)]
    weight_before = 0.0
    for batch in sort(Stream(samples.schema, weighed()), keys, ws, descending).batches:
        # A sort has read all of its input by now.
        targets = np.arange(1, num_chunks) * total_weight / num_chunks
        reached = weight_before + np.cumsum(_whole_weights(batch))
        here = targets[(targets > weight_before) & (targets <= reached[-1])]
        splitters.append(detach(gather(batch, np.searchsorted(reached, here))))
        weight_before = reached[-1]
    return concatenate(splitters).drop_columns([_WEIGHT_FIELD])


def _whole_weights(samples: pa.RecordBatch) -> Numbers:
    """Weights scaled to whole numbers, whose sums do not depend on how they are batched."""
    weights: Numbers = np.rint(as_numbers(samples.column(_WEIGHT_FIELD)) * _SAMPLE_RECORDS)
    return weights


def range_router(
    splitters: pa.RecordBatch, keys: Sequence[str], descending: Sequence[bool] | None
) -> Router:
    bounds = SortKeys.of(splitters, keys, descending)

    def route(batch: pa.RecordBatch) -> tuple[None, Numbers]:
        sought = SortKeys.of(with_decoded(batch, splitters.schema, keys), keys, descending)
        return None, locate(bounds, sought)[0]

    return route
