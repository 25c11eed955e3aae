"""Decoding the row groups of a user's file in batches of a bounded size."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gridbatch.columns.batching import batch_size
from gridbatch.columns.types.schemas import normalize_batch

_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 128 * 1024
_MAX_GROWTH = 8
_OFFSET_BYTES = 4


def mostly_codes(parquet: pq.ParquetFile, group: int, names: Collection[str]) -> list[int]:
    """The columns of these text fields that take less room than their lengths alone would."""
    chunks = parquet.metadata.row_group(group)
    return [
        leaf
        for leaf, (name, *nested) in enumerate(parquet.reader.column_paths)
        if name in names
        and not nested
        and chunks.column(leaf).has_dictionary_page
        and chunks.column(leaf).total_uncompressed_size < _OFFSET_BYTES * chunks.num_rows
    ]


def read_batches(
    parquet: pq.ParquetFile,
    groups: Sequence[int],
    names: Sequence[str],
    coded: Sequence[str],
    batch_bytes: int,
) -> Iterator[tuple[int, pa.RecordBatch, dict[str, pa.Array]]]:
    """Give the number of a batch's first row, its fields in normal form, and those in `coded`."""
    sizes = (parquet.metadata.row_group(n).num_rows for n in range(max(groups, default=0)))
    starts, stored_schema = [0, *itertools.accumulate(sizes)], parquet.schema_arrow
    plain = [name for name in names if name not in coded]
    record_bytes = _record_bytes([stored_schema.field(name).type for name in plain])
    batch_rows = _FIRST_BATCH_ROWS
    if record_bytes and not coded:
        batch_rows = max(1, min(batch_bytes // record_bytes, _MAX_BATCH_ROWS))
    for _, adjacent in itertools.groupby(enumerate(groups), lambda pair: pair[1] - pair[0]):
        run = [group for _, group in adjacent]
        first_row = starts[run[0]]
        for stored in parquet.iter_batches(batch_rows, run, names, use_threads=False):
            batch, codes = normalize_batch(stored.select(plain)), {n: stored[n] for n in coded}
            # Only decoding shows how large repeated values are, so each batch sizes the next.
            num_bytes = batch_size(batch) + sum(map(_most_bytes_decoded, codes.values()))
            fitting = batch.num_rows * batch_bytes // max(1, num_bytes)
            trusted = fitting if record_bytes else min(fitting, _MAX_GROWTH * batch.num_rows)
            batch_rows = max(1, min(trusted, _MAX_BATCH_ROWS))
            parquet.reader.set_batch_size(batch_rows)
            yield first_row, batch, codes
            first_row += batch.num_rows


def _record_bytes(types: Sequence[pa.DataType]) -> int | None:
    """None where records vary in size."""
    if all(pa.types.is_primitive(kind) or pa.types.is_decimal(kind) for kind in types):
        return int(max(8, sum(kind.bit_width for kind in types) // 8))
    return None


def _most_bytes_decoded(codes: pa.DictionaryArray) -> int:
    longest: int = pc.max(pc.binary_length(codes.dictionary)).as_py() or 0
    return len(codes) * (longest + _OFFSET_BYTES)
