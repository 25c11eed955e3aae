"""What pandas, Polars and Spark put in their frames and Parquet files."""

import base64
import subprocess
import sys
from datetime import UTC, date, datetime, time

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gridbatch.formats.memory import spool_arrow
from gridbatch.model.errors import SchemaError
from tests.formats.reading import drain, read


@pytest.fixture(params=["frame", "file"])
def through(request, tmp_path):
    def records(frame):
        if request.param == "frame":
            return drain(spool_arrow(frame, tmp_path))[0].to_pydict()
        frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
        return read(tmp_path / "a.parquet").to_pydict()

    return records


@pytest.mark.parametrize("ids", [range(5), range(100, 115, 3), range(4, -1, -1), range(0)])
def test_a_named_range_index_is_a_field(through, ids):
    frame = pd.DataFrame({"n": [7] * len(ids)}, index=pd.RangeIndex(ids, name="id"))
    assert through(frame) == {"n": [7] * len(ids), "id": list(ids)}


def test_a_range_index_can_be_read_alone_and_beside_a_stored_index(tmp_path):
    pd.DataFrame({"n": 0}, index=pd.RangeIndex(2, name="id")).to_parquet(tmp_path / "1.pq")
    pd.DataFrame({"n": 0}, index=pd.Index([9, 4, 5], name="id")).to_parquet(tmp_path / "2.pq")
    assert read(tmp_path, fields=["id"]).to_pydict() == {"id": [0, 1, 9, 4, 5]}


def test_the_note_of_a_range_that_is_no_longer_true_gives_no_ids(tmp_path):
    table = pa.table(pd.DataFrame({"n": [3, 1, 2]}, index=pd.RangeIndex(3, name="id")))
    pq.write_table(table[1:], tmp_path / "a.pq")
    assert read(tmp_path / "a.pq").column_names == ["n"]
    assert spool_arrow(table.sort_by("n"), tmp_path).fields == ("n",)


@pytest.mark.parametrize("index", [[5, 2, 9], ["x", "y", "z"], [[1, 1, 2], ["a", "b", "a"]]])
def test_an_unnamed_index_is_left_out(through, index):
    assert through(pd.DataFrame({"n": [1, 1, 2]}, index=index)) == {"n": [1, 1, 2]}


@pytest.mark.parametrize("option", ["types", "named_fields"])
def test_an_unnamed_index_is_read_when_it_is_asked_for(tmp_path, option):
    pd.DataFrame({"n": [1, 1, 2]}, index=[5, 2, 9]).to_parquet(tmp_path / "a.pq")
    table = read(tmp_path / "a.pq", **{option: {"__index_level_0__": "int64"}})
    assert table["__index_level_0__"].to_pylist() == [5, 2, 9]


@pytest.mark.parametrize(
    ("text", "unit"),
    [("2024-01", "M"), ("2024Q3", "Q-MAR"), ("1969-12-31", "D"), ("2024-01-01/2024-01-07", "W")],
)
def test_a_period_is_its_text(through, text, unit):
    periods = pd.PeriodIndex([text[:10], None], freq=unit)
    frame = pd.DataFrame({"p": periods}, index=periods.rename("i"))
    assert through(frame) == {"p": [text, None], "i": [text, None]}


def test_periods_are_read_by_a_process_that_has_not_used_pandas(tmp_path):
    pd.DataFrame({"p": pd.PeriodIndex(["2024-01"], freq="M")}).to_parquet(tmp_path / "a.pq")
    program = "from tests.formats.reading import read; import sys; print(read(sys.argv[1])[0][0])"
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]) == b"2024-01\n"


def test_polars_objects_are_refused(tmp_path):
    frame = pl.DataFrame({"thing": pl.Series([object()], dtype=pl.Object)})
    with pytest.raises(SchemaError, match=r"'thing' .* Object"):
        spool_arrow(frame, tmp_path)


def parquet(path, columns, notes=None, **options):
    pq.write_table(pa.table(columns, metadata=notes), path, **options)
    return path


def int96(path, columns, notes=None):
    return parquet(path, columns, notes, use_deprecated_int96_timestamps=True)


@pytest.mark.parametrize("count", [1_700_000_000_123_456_789, -1])
@pytest.mark.parametrize("is_nested", [False, True])
def test_int96_nanoseconds_are_refused_or_exact(tmp_path, count, is_nested):
    times = pa.array([0, None, count], pa.timestamp("ns"))
    times = pa.ListArray.from_arrays([0, 3], times) if is_nested else times
    path = int96(tmp_path / "a.pq", {"t": times})
    with pytest.raises(SchemaError, match=r"a\.pq: .*'t' has INT96 .* 'timestamp\[ns\]'"):
        read(path)
    assert read(path, types={"t": times.type})["t"].combine_chunks() == times


def test_int96_years_do_not_wrap_round_in_nanoseconds(tmp_path):
    path = int96(tmp_path / "a.pq", {"t": [datetime(9999, 12, 31)]})
    with pytest.raises(SchemaError, match="outside the years"):
        read(path, types={"t": "timestamp[ns]"})


@pytest.mark.parametrize(
    ("ticks", "kind", "value"),
    [
        (pa.array([61], pa.int32()), pa.time32("s"), time(0, 1, 1)),
        (pa.array([61]), pa.timestamp("s"), datetime(1970, 1, 1, 0, 1, 1)),
        (pa.array([86_400_000]), pa.date64(), date(1970, 1, 2)),
        (pa.array([[61]]), pa.list_(pa.timestamp("s")), [datetime(1970, 1, 1, 0, 1, 1)]),
    ],
)
def test_times_that_rusts_writer_stores_as_integers(tmp_path, ticks, kind, value):
    path, records = tmp_path / "a.pq", pa.table({"t": ticks})
    note = base64.b64encode(pa.schema({"t": kind}).serialize())
    with pq.ParquetWriter(path, records.schema, store_schema=False) as writer:
        writer.write_table(records)
        writer.add_key_value_metadata({"ARROW:schema": note})
    assert read(path).to_pydict() == {"t": [value]}
    if pa.types.is_integer(ticks.type):
        assert read(path, types={"t": "int64"}).to_pydict() == records.to_pydict()


SPARK_2 = {"org.apache.spark.version": "2.4.8"}
SPARK_3 = {"org.apache.spark.version": "3.5.1"}
LEGACY = SPARK_3 | {"org.apache.spark.legacyDateTime": "", "org.apache.spark.legacyINT96": ""}


@pytest.mark.parametrize(
    ("notes", "value"),
    [
        (LEGACY, date(1582, 10, 14)),
        (LEGACY, [{"at": datetime(1000, 1, 1, tzinfo=UTC)}]),
        (LEGACY | {"org.apache.spark.timeZone": "Europe/Oslo"}, datetime(1850, 1, 1, tzinfo=UTC)),
        (SPARK_2, date(1, 1, 1)),
    ],
)
@pytest.mark.parametrize("save", [parquet, int96])
def test_early_days_in_sparks_legacy_calendar_are_refused(tmp_path, save, notes, value):
    path = save(tmp_path / "a.pq", {"t": [None, value], "n": [1, 2]}, notes)
    with pytest.raises(SchemaError, match=r"'t' .* legacy \(Julian\) calendar"):
        read(path)
    assert read(path, fields=["n"]).num_rows == 2


@pytest.mark.parametrize(("notes", "day"), [(LEGACY, date(1582, 10, 15)), (SPARK_3, date(1, 1, 1))])
def test_sparks_other_days_are_read(tmp_path, notes, day):
    assert read(parquet(tmp_path / "a.pq", {"t": [day]}, notes)).to_pydict() == {"t": [day]}


@pytest.mark.parametrize("guess", [pa.string(), pa.float64(), pa.list_(pa.int32())])
def test_the_type_of_a_field_of_nulls_yields_to_that_of_values(tmp_path, guess):
    noon = datetime(2025, 1, 1, 12)
    parquet(tmp_path / "1.pq", {"t": pa.nulls(1, guess), "n": [1]}, write_statistics=False)
    parquet(tmp_path / "2.pq", {"t": [noon], "n": [2]})
    parquet(tmp_path / "3.pq", {"t": pa.nulls(0, pa.bool_())})
    assert read(tmp_path).equals(pa.table({"t": [None, noon], "n": [1, 2]}))
