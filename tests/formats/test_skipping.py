import datetime
import math
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gridbatch import field
from gridbatch.columns.encodings import decoded_batch
from gridbatch.expr.binding import bind_condition
from gridbatch.formats.opening import open_source
from gridbatch.model.units import MIB

TIMES = [datetime.datetime(2024, month, 1) for month in (1, 2, 3)]
ASCENDING = [
    pa.array([-5, 0, 5], pa.int8()),
    pa.array([1, 2**63, 2**64 - 1], pa.uint64()),
    pa.array([1, 2**31, 2**32 - 1], pa.uint32()),
    pa.array([-0.5, 0.0, 0.5]),
    pa.array([Decimal("-1.5"), Decimal("0.1"), Decimal(10**30)], pa.decimal128(38, 1)),
    pa.array([Decimal("-1.5"), Decimal("0.1"), Decimal(7)], pa.decimal128(5, 1)),
    pa.array(["a", "m", "é"]),
    pa.array(["a", "m", "é"]).dictionary_encode(),
    pa.array(TIMES, pa.timestamp("s")),
    pa.array([t.replace(tzinfo=datetime.UTC) for t in TIMES], pa.timestamp("ns", "Asia/Tokyo")),
    pa.array([t.date() for t in TIMES]),
    pa.array([datetime.time(hour) for hour in (1, 2, 3)], pa.time32("s")),
]


def kept(path, where, name="id", **options):
    """The values of a field in the records that the source does not leave out."""
    source = open_source(path, scratch_dir=path.parent, **options)
    source = source.where(bind_condition(where, source.schema, "filter"))
    batches = (b for split in source.splits(MIB) for b in source.read(split, [name], MIB))
    return [value for batch in batches for value in batch[name].to_pylist()]


def written(folder, values, group_rows=1, **options):
    table = pa.table({"id": range(len(values)), "x": values})
    pq.write_table(table, folder / "t.parquet", row_group_size=group_rows, **options)
    return folder / "t.parquet"


@pytest.mark.parametrize("values", ASCENDING, ids=lambda values: str(values.type))
def test_row_groups_that_cannot_match_are_left_out(tmp_path, values):
    path = written(tmp_path, values, store_decimal_as_integer=True)
    low, middle, high = values.to_pylist()
    assert kept(path, field("x") == middle) == [1]
    assert kept(path, field("x") < middle) == [0]
    assert kept(path, field("x").isin([low, high])) == [0, 2]


def test_a_nan_is_not_ruled_out_by_a_range_that_leaves_it_out(tmp_path):
    path = written(tmp_path, [1.0, math.nan, 1.0, 1.0], 2)
    assert 1 in kept(path, field("x") != 1) and 1 in kept(path, ~(field("x") <= 1))
    assert kept(path, field("x") > 1) == []


def test_nothing_is_left_out_without_statistics_or_by_those_of_another_type(tmp_path):
    assert kept(written(tmp_path, [1, 2], write_statistics=False), field("x") == 1) == [0, 1]
    assert 1 in kept(written(tmp_path, ["9", "10"]), field("x") > 9, types={"x": "int64"})


def test_a_range_index_counts_the_rows_that_were_left_out(tmp_path):
    frame = pd.DataFrame({"x": [0, 1, 0, 0, 1, 1]}, pd.RangeIndex(10, 16, name="id"))
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=1)
    assert kept(tmp_path / "t.parquet", field("x") == 1) == [11, 14, 15]


def test_folders_that_cannot_match_are_left_out(tmp_path):
    for number, year in enumerate(["2023", "2024", "__HIVE_DEFAULT_PARTITION__"]):
        (folder := tmp_path / "t" / f"year={year}").mkdir(parents=True)
        pq.write_table(pa.table({"id": [number]}), folder / "part.parquet")
    year = field("year")
    assert kept(tmp_path / "t", (year > 2023) & (field("id") >= 0)) == [1]
    assert kept(tmp_path / "t", year.is_null()) == [2]
    assert kept(tmp_path / "t", year == 1999) == []
    assert {0, 1} <= set(kept(tmp_path / "t", (year == 2024) | (field("id") == 0)))


def test_repeated_text_comes_as_codes_only_where_that_is_asked_for(tmp_path):
    kinds = ["x" * 1000, None, "b", "c"] * 500
    table = pa.table({"kind": kinds, "id": [str(n) for n in range(2000)], "sort": kinds})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=1500)
    source = open_source(tmp_path / "t.parquet", scratch_dir=tmp_path).encoding({"kind", "id"})
    (split,) = source.splits(100 * MIB)
    batches = list(source.read(split, table.column_names, MIB // 8))
    assert {tuple(map(pa.types.is_dictionary, b.schema.types)) for b in batches} == {
        (True, False, False)
    }
    decoded = [decoded_batch(batch, source.schema) for batch in batches]
    assert pa.Table.from_batches(decoded) == table and max(b.nbytes for b in decoded) < MIB // 4
