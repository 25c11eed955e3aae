"""Workbooks that openpyxl wrote."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest

from gridbatch import InputError, UsageError
from tests.connectors.support import read


@pytest.fixture
def book(tmp_path):
    def save(rows=(), name="book.xlsx", **sheets):
        workbook = openpyxl.Workbook()
        for title, cells in (sheets or {"Orders": rows}).items():
            sheet = workbook.create_sheet(title)
            for row in cells:
                sheet.append(row)
        workbook.save(tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, 1234567890123456], None),
        ([1.5, 1 / 3, 1e-12, 6.02e23, -0.1], None),
        (["007", "12"], None),
        (["12", 13], [12, 13]),
        (["12345678901234567890", "1.50"], None),
        ([True, False], None),
        ([date(2024, 1, 31), date(1900, 1, 1), date(9999, 12, 31)], None),
        ([date(2024, 1, 31), "2024-02-01"], [date(2024, 1, 31), date(2024, 2, 1)]),
        ([datetime(2024, 1, 31), datetime(2024, 1, 31, 9, 5, 7, 123000)], None),
        ([time(9, 30), timedelta(hours=30)], ["09:30:00", "30:00:00"]),
        ([1, "#N/A"], [1, None]),
        ([1, "#DIV/0!"], ["1", "#DIV/0!"]),
        (["Ann", "NA", ' a, "b"\nc ', "2024-01-31 00:00:00"], None),
        ([date(2024, 1, 31), 0.25, True, "soon"], ["2024-01-31", "0.25", "true", "soon"]),
    ],
)
def test_cells_keep_their_values(book, cells, expected):
    table = read(book([["id", "x"], *enumerate(cells)]))
    assert repr(table["x"].to_pylist()) == repr(expected or cells)


def test_a_late_value_of_another_type_widens_the_field(book):
    table = read(
        book([["a", "b", "c"], *[[1, 1, None]] * 1100, [1.5, "n.a.", "x"]]), cut_bytes=4096
    )
    assert table.to_pylist()[-2:] == [
        {"a": 1.0, "b": "1", "c": None},
        {"a": 1.5, "b": "n.a.", "c": "x"},
    ]


def test_a_title_margins_and_a_total_are_left_out(book):
    rows = [[], [None, "Sales of March"], [], [None, "id", "price"], [None, "007", 1.5], []]
    path = book([*rows, [None, "010", 2], [None, "Total", "#REF!"]])
    table = read(path, skip_footer=1, types={"price": "decimal(9,2)"})
    assert table.to_pydict() == {"id": ["007", "010"], "price": [Decimal("1.50"), 2]}
    with pytest.raises(InputError, match=r"book\.xlsx, line 8.*#REF!"):
        read(path, types={"price": "float"})


def test_options_for_text_leave_true_numbers_and_dates_alone(book):
    path = book([["n", "day"], [1.234, date(2024, 2, 1)], ["1.234,5", "02/01/2024"]])
    assert read(path, decimal=",", thousands=".", date_format="%d/%m/%Y").to_pydict() == {
        "n": [1.234, 1234.5],
        "day": [date(2024, 2, 1), date(2024, 1, 2)],
    }
    with pytest.raises(UsageError, match="no option 'delimiter' for a spreadsheet"):
        read(path, delimiter=";")


def test_a_sheet_is_chosen_by_name(book):
    path = book(May=[["n"], [5]], June=[["n"], [6]])
    assert read(path, sheet="June") == read(f"{path}#June") == pa.table({"n": [6]})
    with pytest.raises(InputError, match="several sheets with cells: 'May', 'June'"):
        read(path)
    with pytest.raises(InputError, match="Did you mean 'June'"):
        read(path, sheet="Juen")
    assert not read(path, sheet="Sheet")


def test_what_is_no_workbook_is_named(tmp_path):
    (tmp_path / "a.xlsx").write_text("id,n\n1,2\n")
    with pytest.raises(InputError, match=r"a\.xlsx cannot be read as a spreadsheet"):
        read(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", format="csv").num_rows == 1


def test_a_folder_of_workbooks_is_read_afresh_when_one_changes(grid, book, tmp_path):
    book([["n"], [1]], "a.xlsx")
    book([["n"], [2]], "b.XLSX")
    (tmp_path / "~$a.xlsx").write_text("the lock of an open workbook")
    table = grid.read(tmp_path, file_field="file")
    assert table.collect()["file"].to_pylist() == [f"{tmp_path}/a.xlsx", f"{tmp_path}/b.XLSX"]
    book([["n"], [2.5]], "b.XLSX")
    assert table.collect()["n"].to_pylist() == [1, 2.5]
