"""Measuring, cutting, joining and gathering batches."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import Numbers, as_arrow, as_numbers, value_offsets
from gridbatch.columns.stream import Stream
from gridbatch.model.units import KIB, MIB

MAX_BATCH_BYTES = 512 * MIB
"""Far enough below 2 GiB that joining a few batches cannot overflow a text column."""
_ROW_NUMBER_BYTES = 8
_BYTES_PER_FIELD = 32 * KIB
_MAX_WIDE_BATCH_BYTES = 32 * MIB
_MAX_WAITING_BATCHES = 256
_WORKABLE_BYTES = MIB


def batch_size(batch: pa.RecordBatch) -> int:
    """Bytes in use. However narrow a record is, operators spend a row number on it."""
    size = batch.nbytes
    for place, kind in enumerate(batch.schema.types):
        if isinstance(kind, pa.DictionaryType):  # It counts as about what it will take decoded.
            values = batch.column(place).dictionary
            size += values.nbytes * batch.num_rows // max(1, len(values)) - values.nbytes
    return int(max(size, _ROW_NUMBER_BYTES * batch.num_rows))


def wide_batch_bytes(num_fields: int) -> int:
    """Each field of each batch has a fixed cost, which a batch of this size makes up for."""
    return min(num_fields * _BYTES_PER_FIELD, _MAX_WIDE_BATCH_BYTES)


def record_sizes(batch: pa.RecordBatch) -> Numbers:
    """About how many bytes each record takes."""
    return _total_sizes(batch.columns, batch.num_rows)


def record_size_bound(batch: pa.RecordBatch) -> int:
    """A size that none of `record_sizes` exceeds, and that is quicker to find."""
    columns = (c.dictionary if pa.types.is_dictionary(c.type) else c for c in batch.columns)
    sizes = (_value_sizes(column) for column in columns if len(column))
    return sum(size if isinstance(size, int) else int(size.max()) for size in sizes)


def _total_sizes(arrays: Sequence[pa.Array], length: int) -> Numbers:
    sizes = np.zeros(length, np.int64)
    for array in arrays if length else ():
        sizes += _value_sizes(array)
    return sizes


def _value_sizes(array: pa.Array) -> Numbers | int:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _value_sizes(array.storage)
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        offsets = value_offsets(array)
        return np.diff(offsets) + offsets.itemsize
    if pa.types.is_dictionary(kind):  # What it will take when it is decoded.
        sizes = np.append(_total_sizes([array.dictionary], len(array.dictionary)), 0)
        return sizes.take(as_numbers(array.indices), mode="clip")
    if pa.types.is_struct(kind):
        return _total_sizes([array.field(i) for i in range(kind.num_fields)], len(array))
    if pa.types.is_fixed_size_list(kind):
        offsets = (np.arange(len(array) + 1) + array.offset) * kind.list_size
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind):
        offsets = value_offsets(array)
    else:
        return int(array.nbytes // len(array))
    items = array.values[int(offsets[0]) : int(offsets[-1])]
    before = np.append(0, np.cumsum(_total_sizes([items], len(items))))
    return np.diff(before.take(offsets - int(offsets[0]))) + offsets.itemsize


def detach(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Copy a batch that would keep a much larger one alive."""
    allocations = {}
    for column in batch.columns:
        for buffer in column.buffers():
            while buffer is not None:
                whole, buffer = buffer, buffer.parent
                if buffer is None:
                    allocations[whole.address] = whole.size
    is_small_part = sum(allocations.values()) > 1.25 * batch.nbytes + 64 * len(allocations)
    return pa.concat_batches([batch]) if is_small_part else batch


def concatenate(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def gather(source: pa.RecordBatch | pa.Array, rows: Numbers) -> pa.RecordBatch | pa.Array:
    """Take rows, where -1 gives nulls. A contiguous range is sliced rather than copied."""
    if not len(rows):
        return source.slice(0, 0)
    if rows[0] >= 0 and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
        return source.slice(rows[0], len(rows))
    if rows.min() < 0:
        return source.take(as_arrow(rows, rows < 0))
    return source.take(as_arrow(rows))


def gather_pieces(
    batch: pa.RecordBatch, rows: Numbers, batch_bytes: int
) -> Iterator[pa.RecordBatch]:
    """Take rows, none of them twice, a batch at a time."""
    step = max(1, batch.num_rows * batch_bytes // max(1, batch_size(batch)))
    for start in range(0, len(rows), step):
        yield from cut(gather(batch, rows[start : start + step]), batch_bytes)


def cut(batch: pa.RecordBatch, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    """Give non-empty slices, each one record or at most half as large again as `batch_bytes`."""
    batch_bytes = max(1, min(batch_bytes, MAX_BATCH_BYTES))
    size = batch_size(batch)
    if batch.num_rows > 1 and size > 1.5 * batch_bytes:
        step = -(-batch.num_rows // -(-size // batch_bytes))
        for start in range(0, batch.num_rows, step):
            # Records may differ in size, so an even share can still be too large.
            yield from cut(batch.slice(start, min(step, batch.num_rows - start)), batch_bytes)
    elif batch.num_rows:
        yield batch


def workable(batches: Iterable[pa.RecordBatch], batch_bytes: int) -> Iterator[pa.RecordBatch]:
    """As `rebatch`, for an operator that gains nothing from copying fair batches into full ones."""
    return rebatch(map(_without_idle_dictionaries, batches), batch_bytes, _WORKABLE_BYTES)


def _without_idle_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decode those that have more values than records, as after a filter."""
    for place, kind in enumerate(batch.schema.types):
        if isinstance(kind, pa.DictionaryType) and len(batch[place].dictionary) > len(batch):
            values = batch[place].dictionary_decode()
            batch = batch.set_column(place, batch.schema.names[place], values)
    return batch


def rebatch(
    batches: Iterable[pa.RecordBatch], batch_bytes: int, enough_bytes: int = MAX_BATCH_BYTES
) -> Iterator[pa.RecordBatch]:
    """Join small batches, cut large ones and drop empty ones. Unlike schemas stay apart."""
    batch_bytes = min(batch_bytes, MAX_BATCH_BYTES)
    enough_bytes = min(enough_bytes, batch_bytes)
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for batch in batches:
        for piece in cut(batch, batch_bytes):
            size = batch_size(piece)
            if waiting and (
                waiting_bytes + size > 1.5 * batch_bytes or piece.schema != waiting[0].schema
            ):
                yield concatenate(waiting)
                waiting, waiting_bytes = [], 0
            waiting_bytes += size
            if waiting_bytes >= (enough_bytes if waiting else enough_bytes / 2):
                piece, waiting, waiting_bytes = concatenate([*waiting, piece]), [], 0
                yield piece
            elif len(waiting) < _MAX_WAITING_BATCHES:
                waiting.append(detach(piece))
            else:
                waiting = [concatenate([*waiting, piece])]
    if waiting:
        yield concatenate(waiting)


def head(stream: Stream, n: int) -> Stream:
    """The first `n` records. Nothing is read beyond the batch that completes them."""

    def batches() -> Iterator[pa.RecordBatch]:
        wanted = n
        while wanted > 0 and (batch := next(stream.batches, None)) is not None:
            yield batch.slice(0, min(wanted, batch.num_rows))
            wanted -= batch.num_rows

    return Stream(stream.schema, batches())
