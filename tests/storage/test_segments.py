import datetime
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from gridbatch.columns.stream import Stream
from gridbatch.model.errors import ProtocolError, SchemaError
from gridbatch.model.units import KIB, MIB
from gridbatch.storage.datanode.replica_store import segment_path
from gridbatch.storage.segments.scan import read_segment
from gridbatch.storage.segments.writer import write_segments

SECONDS = pa.timestamp("s", "Europe/Oslo")
COLUMNS = {
    "seconds": pa.array([0, 1, None], SECONDS),
    "time": pa.array([1, None, 86399], pa.time32("s")),
    "date64": pa.array([None, datetime.date(1, 1, 1), datetime.date.max], pa.date64()),
    "duration": pa.array([-1, 0, None], pa.duration("s")),
    "hundreds": pa.array([Decimal("1E2"), None, Decimal("-5E2")], pa.decimal128(3, -2)),
    "wide": pa.array([10**70, None, -1], pa.decimal256(76, 0)),
    "unsigned": pa.array([2**64 - 1, 0, None], pa.uint64()),
    "nothing": pa.nulls(3),
    "uuid": pa.array([uuid.UUID(int=7).bytes, None, bytes(16)], pa.uuid()),
    "list": pa.array([[1], None, [2, None]], pa.list_(SECONDS)),
    "pairs": pa.array([[1, 2], [3, 4], [5, None]], pa.list_(SECONDS, 2)),
    "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), SECONDS)),
    "a": pa.array([{"b": 1}, None, {"b": None}], pa.struct({"b": SECONDS})),
    "a.b": pa.array(["not", "a", "path"]),
}


def write(batch, folder):
    return write_segments(Stream(batch.schema, iter([batch])), folder, None)


@pytest.mark.parametrize("start", [0, 1])
def test_each_type_comes_back_unchanged_alone_and_with_the_others(tmp_path, start):
    batch = pa.record_batch(COLUMNS).slice(start)
    (file,) = write(batch, tmp_path)
    assert list(read_segment(file, batch.schema, None, MIB)) == [batch]
    for name in COLUMNS:
        assert list(read_segment(file, batch.schema, [name], MIB)) == [batch.select([name])]


def test_records_without_fields_keep_their_number(tmp_path):
    batch = pa.record_batch(COLUMNS).select([])
    (file,) = write(batch, tmp_path)
    assert sum(map(len, read_segment(file, batch.schema, None, MIB))) == 3


def test_a_small_file_of_large_records_is_read_in_small_batches(tmp_path):
    batch = pa.record_batch({"text": ["x" * 10 * KIB] * 1000})
    (file,) = write(batch, tmp_path)
    sizes = [each.nbytes for each in read_segment(file, batch.schema, None, 256 * KIB)]
    assert file.num_bytes < 100 * KIB and sum(sizes) >= batch.nbytes and max(sizes) < 512 * KIB


def test_a_type_that_parquet_refuses_leaves_no_file(tmp_path):
    batch = pa.record_batch({"gap": pa.array([(1, 2, 3)], pa.month_day_nano_interval())})
    with pytest.raises(SchemaError, match="cannot be stored"):
        write(batch, tmp_path)
    assert not list(tmp_path.iterdir())


def test_only_a_segments_id_becomes_a_path(tmp_path):
    with pytest.raises(ProtocolError, match="not a segment's id"):
        segment_path(tmp_path, "../identity")


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).random(5000),
        np.arange(5000, dtype=np.uint16),
        np.array([0.0, -0.0, np.nan, -np.nan] * 1250),
        np.arange(5000, dtype=np.uint64) % 3 - 1,
    ],
    ids=["plain", "split", "few floats", "few integers"],
)
def test_numbers_keep_their_bits_in_each_encoding(tmp_path, values):
    batch = pa.record_batch({"n": values})
    (file,) = write(batch, tmp_path)
    (read,) = read_segment(file, batch.schema, None, MIB)
    assert read["n"].to_numpy().tobytes() == values.tobytes()
