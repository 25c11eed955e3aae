"""Reading alters no value."""

import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridbatch.model.errors import InputError, SchemaError
from tests.formats.reading import WHOLE, read, saved

DAY = date(2024, 1, 31)
MORNING = datetime(2024, 1, 31, 9, 5)


def column_of(folder, cells, between=",", **options):
    quoted = (f'"{cell}"' if between in cell else cell for cell in cells)
    content = f"k{between}v\n" + "".join(f"k{between}{cell}\n" for cell in quoted)
    return read(saved(folder / "a.csv", content), **options)["v"]


def assert_same(column, expected):
    assert [(type(v), v) for v in column.to_pylist()] == [(type(v), v) for v in expected]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "", "0"], [1, -2, None, 0]),
        (["9223372036854775807", "NA", "NULL"], [2**63 - 1, None, None]),
        (["1", "1.50", "-0.5", ".5", "1E+05"], [1.0, 1.5, -0.5, 0.5, 1e5]),
        (["0.30000000000000004", "inf"], [0.1 + 0.2, float("inf")]),
        (["\u22127.5", "1"], [-7.5, 1.0]),
        (["1,234.5", "1,200"], [1234.5, 1200.0]),
        (["true", "FALSE", "N/A"], [True, False, None]),
        (["2024-01-31", "NA"], [DAY, None]),
        (["2024/01/31", "2024/1/31", "2024-01-31"], [DAY] * 3),
        (["31 Jan 2024", "31-JAN-2024", "January 31, 2024", "Jan. 31 2024"], [DAY] * 4),
        (["2024-01-31 09:05:00", "2024-01-31T09:05", "2024/1/31 9:05"], [MORNING] * 3),
        (["2024-01-31", "2024-01-31 09:05"], [datetime(2024, 1, 31), MORNING]),
        (["2024-01-31T09:05Z", "31 Jan 2024 10:05+01:00"], [MORNING.replace(tzinfo=UTC)] * 2),
        (["NA", "Spain", ""], ["NA", "Spain", None]),
    ],
)
def test_a_column_takes_the_type_that_all_of_its_values_have(tmp_path, cells, expected):
    assert_same(column_of(tmp_path, cells), expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "007"],
        ["1.5", "01.5"],
        ["1.5", "-01.5"],
        ["1", "0x1F"],
        ["1", "+4915112345"],
        ["12345678901234567890", "12345678901234567891"],
        ["9007199254740993", "0.5"],
        ["0.1234567890123456789"],
        ["1e400"],
        ["1e-400"],
        ["1.2", "1.2.3"],
        ["1.5", "-"],
        ["1,234"],
        ["1", "true"],
        ["01/02/2024", "31/01/2024"],
        ["2024-01-31", "2024-02-30"],
        ["2024-01-31", "31 Foo 2024"],
        ["2024-01-31 09:05", "2024-01-31 09:05Z"],
        ["2024-01-31", "20240131"],
        ["NA", "NULL"],
    ],
    ids=str,
)
def test_what_would_change_or_is_ambiguous_stays_as_typed(tmp_path, cells):
    assert column_of(tmp_path, cells).to_pylist() == cells


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,5", "1.234,5"], {}, [1.5, 1234.5]),
        (["1.234"], {}, ["1.234"]),
        (["1,234"], {}, ["1,234"]),
        (["1.234", "2.5"], {}, [1.234, 2.5]),
        (["1,5", "2.5"], {}, ["1,5", "2.5"]),
        (["1.234"], {"decimal": ","}, [1234]),
        (["1.234"], {"decimal": "."}, [1.234]),
        (["1 234,5", "1\u00a0000"], {"thousands": " ", "decimal": ","}, [1234.5, 1000.0]),
        (["31.01.2024"], {"date_format": "%d.%m.%Y"}, [DAY]),
        (["1/31/2024 9:05"], {"date_format": {"v": "%m/%d/%Y %H:%M"}}, [MORNING]),
        (["20240131"], {"date_format": {"v": "%Y%m%d"}}, [DAY]),
        (["2024/01/31"], {"date_format": "%Y/%d/%m"}, ["2024/01/31"]),
        (["1", "-"], {"nulls": ["-"]}, [1, None]),
        (["1", "NA"], {"nulls": []}, ["1", "NA"]),
        (["x", "NA"], {"nulls": "NA"}, ["x", None]),
    ],
)
def test_spellings_between_semicolons(tmp_path, cells, options, expected):
    assert_same(column_of(tmp_path, cells, ";", **options), expected)


@pytest.mark.parametrize(("last", "typed"), [("1E+05", float), ("A17", str)])
def test_a_late_misfit_widens_the_column(tmp_path, last, typed):
    cells = [*map(str, range(100_000)), last]
    column = column_of(tmp_path, cells, cuts=[WHOLE, (100_000, 30_000)])
    assert_same(column, list(map(typed, cells)))


def test_a_type_does_not_differ_by_file(tmp_path):
    saved(tmp_path / "1.csv", "k,v\na,42\n")
    saved(tmp_path / "2.csv", "k,v\nb,42\nc,\n")
    saved(tmp_path / "3.csv", "k,v\nd,\n")
    assert_same(read(tmp_path)["v"], [42, 42, None, None])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text("0019.-e", min_size=1, max_size=18), min_size=1, max_size=3))
def test_a_number_that_is_read_equals_its_text(tmp_path_factory, cells):
    values = column_of(tmp_path_factory.getbasetemp(), cells).to_pylist()
    for cell, value in zip(cells, values, strict=True):
        assert value == cell or Decimal(repr(value)) == Decimal(cell)


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        ("string", "12", "12"),
        ("int32", "007", 7),
        ("int64", "3.0", 3),
        ("float64", "3", 3.0),
        ("decimal(18,2)", "19.90", Decimal("19.90")),
        (pa.decimal128(20, 0), "12345678901234567890", Decimal("12345678901234567890")),
        ("bool", "yes", True),
        ("date32", "31 Jan 2024", DAY),
        (pa.timestamp("s"), "2024-01-31 09:05:00.000", MORNING),
        (pa.time32("s"), "09:05:00", time(9, 5)),
        (pa.binary(), "\\x00ff", b"\0\xff"),
    ],
)
def test_declared_types(tmp_path, kind, cell, expected):
    assert_same(column_of(tmp_path, [cell, ""], types={"v": kind}), [expected, None])


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        ("int64", "1.5"),
        ("int64", "0x1F"),
        ("int8", "300"),
        ("uint8", "-1"),
        ("int64", "1" * 50),
        ("float64", "12345678901234567891"),
        ("float32", "1e60"),
        ("float64", "1,234"),
        ("decimal(5,2)", "1.005"),
        ("decimal(5,2)", "1000"),
        ("bool", "maybe"),
        (pa.uuid(), "12"),
        (pa.list_(pa.int8()), "12"),
        (pa.list_(pa.int8(), 2), "[1]"),
        ("date32", "01/02/2024"),
        ("date32", "2024-01-31 09:05"),
        (pa.timestamp("s"), "2024-01-31 09:05:00.5"),
    ],
)
def test_a_misfit_names_its_file_line_field_and_value(tmp_path, kind, cell):
    with pytest.raises(InputError, match=f"a.csv, line 3: field 'v' holds '{re.escape(cell)}'"):
        column_of(tmp_path, ["", cell], types={"v": kind})


@pytest.mark.parametrize(
    ("kind", "cell", "advice"),
    [
        ("int64", "1.5", "another type with types="),
        ("int64", "1.500", "decimal= or thousands="),
        ("date32", "01/02/2024", "date_format="),
        (pa.timestamp("s", "UTC"), "2024-01-31 09:05", "needs Z or an offset"),
    ],
)
def test_a_misfit_names_the_way_out(tmp_path, kind, cell, advice):
    with pytest.raises(InputError, match=advice):
        column_of(tmp_path, [cell], ";", types={"v": kind})


def test_a_tables_types_are_used_but_drop_no_zeros(tmp_path):
    assert_same(column_of(tmp_path, ["12"], table_types=pa.schema({"v": pa.string()})), ["12"])
    with pytest.raises(InputError, match="line 2: field 'v' holds '007'"):
        column_of(tmp_path, ["007"], table_types=pa.schema({"v": pa.int64()}))


def test_types_for_an_unknown_field_are_refused(tmp_path):
    with pytest.raises(SchemaError, match=r"no field 'V'\. Did you mean 'v'"):
        column_of(tmp_path, ["1"], types={"V": "string"})


def test_each_of_many_columns_takes_its_own_type(tmp_path):
    last_cells = {7: "1.5", 130: "007", 131: "NA", 299: "x"}
    lines = [[f"c{at}" for at in range(300)], *[map(str, range(300)) for _ in range(9)]]
    lines.append([last_cells.get(at, "0") for at in range(300)])
    path = saved(tmp_path / "a.csv", "".join(",".join(line) + "\n" for line in lines))
    table = read(path, cuts=[WHOLE, (5000, 1000)])
    expected = {7: 1.5, 130: "007", 131: None, 299: "x"}
    for at, column in enumerate(table.columns):
        last = expected.get(at, 0)
        assert_same(column, [at if last is None else type(last)(at)] * 9 + [last])
