"""Any bytes give records or a clear error, and how a file is cut up changes neither."""

import csv
import io
import tracemalloc
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridbatch.formats.opening import open_source
from gridbatch.formats.text_types.columns import forms_of_columns
from gridbatch.formats.text_types.inference import Form, forms_of, type_for
from gridbatch.formats.text_types.parsing import MISFIT_ERRORS, parse_declared, parse_inferred
from gridbatch.formats.text_types.spelling import Spelling
from gridbatch.model.errors import GridBatchError
from gridbatch.model.units import MIB
from tests.formats.reading import WHOLE, drain, read, saved

pytestmark = pytest.mark.filterwarnings("ignore::gridbatch.InputWarning")
seeded = settings(max_examples=80, deadline=None, derandomize=True, database=None)


def joined(tokens, max_size):
    return st.lists(st.sampled_from(tokens), max_size=max_size).map("".join)


TOKENS = [
    *',,,;\t\n\n\n\r"""\\ #aN01.-é\0\ufeff',
    "\r\n",
    "Total",
    "sep=",
    "31/01/2025",
    ', "',
    "\\N",
]
CONTENTS = st.builds(
    lambda start, text, junk: (start + text).encode() + junk,
    st.sampled_from(["", "a,b\n", "a\n", "a,b\n1,2\n"]),
    joined(TOKENS, 40),
    st.just(b"") | st.just(b"\n") | st.binary(max_size=4),
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "dialect": st.sampled_from(["standard", "postgres", "mysql", "spark"]),
        "escape": st.just("\\"),
        "comment": st.just("#"),
        "delimiter": st.sampled_from(", "),
        "header": st.booleans(),
        "skip_rows": st.integers(0, 2),
        "skip_footer": st.integers(0, 2),
        "trim": st.booleans(),
        "pad_short_rows": st.booleans(),
        "keep_empty_rows": st.booleans(),
        "keep_rejects": st.booleans(),
        "encoding": st.sampled_from(["utf-8", "cp1252"]),
    },
)


def outcome(path, cut, options):
    """The records and rejects, or None for an error. Which fault comes first may differ."""
    try:
        table, rejects = drain(open_source(path, scratch_dir=Path("unused"), **options), *cut)
    except GridBatchError:
        return None
    return table.schema, repr(table.to_pylist()), rejects


@settings(seeded, max_examples=200)
@given(CONTENTS, OPTIONS, st.tuples(st.integers(1, 30), st.integers(1, 30)))
def test_any_bytes_give_the_same_outcome_however_they_are_cut(tmp_path_factory, data, options, cut):
    path = saved(tmp_path_factory.getbasetemp() / "any.csv", data)
    assert outcome(path, cut, options) == outcome(path, WHOLE, options)


RECORDS = st.lists(st.tuples(*[joined([*'ab1N.,"\\#\t\n\r é'], 5)] * 2), min_size=1, max_size=5)
ESCAPES = {
    "postgres": {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"},
    "mysql": {"\\": "\\\\", "\n": "\\\n", "\r": "\\r", "\t": "\\\t"},
    "spark": {"\\": "\\\\", '"': '\\"'},
}


@seeded
@given(RECORDS, st.sampled_from(list(ESCAPES)))
def test_what_a_dialect_writes_is_read_back(tmp_path_factory, records, dialect):
    def written(cell):
        escaped = cell.translate(str.maketrans(ESCAPES[dialect]))
        if dialect != "spark":
            return escaped
        return cell if cell.strip() and not set(cell) & set(',"\r\n') else f'"{escaped}"'

    mark = "," if dialect == "spark" else "\t"
    text = "".join(mark.join(map(written, record)) + "\n" for record in [("x", "y"), *records])
    path = saved(tmp_path_factory.getbasetemp() / "dialect.csv", text)
    types = {"x": "string", "y": "string"}
    table = read(path, dialect=dialect, delimiter=mark, header=True, types=types)
    assert [tuple(record.values()) for record in table.to_pylist()] == records


@seeded
@given(RECORDS, joined([*'a,"\\ '], 5))
def test_comments_between_records_change_none_of_them(tmp_path_factory, records, comment):
    text = io.StringIO()
    for record in [("x", "y"), *records]:
        csv.writer(text, quoting=csv.QUOTE_ALL).writerow([f"<{cell}" for cell in record])
        text.write(f"#{comment}\n")
    table = read(saved(tmp_path_factory.getbasetemp() / "notes.csv", text.getvalue()), comment="#")
    assert [(record["<x"][1:], record["<y"][1:]) for record in table.to_pylist()] == records


@pytest.mark.parametrize(
    "unit", ['"', ",", "#" * 50 + "\n", "\\", " ", ' "', "1", "a,", "\r", '"\n",']
)
def test_a_long_run_of_one_thing_takes_bounded_time_and_memory(tmp_path, unit):
    """Work that grew with the square of the length would meet the tests' time limit."""
    path = saved(tmp_path / "a.csv", "a,b\n" + "1,2\n" * 60 + unit * (400_000 // len(unit)) + "x")
    tracemalloc.start()
    for options in ({}, {"trim": True, "comment": "#", "skip_footer": 1, "dialect": "spark"}):
        outcome(path, WHOLE, options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 64 * MIB


DATE_PARTS = ["2024", "0000", "9999", "02", "31", "1", "Jan", "10:05", ":07", ".25", "+0100", "UTC"]
CELLS = (
    joined([*DATE_PARTS, *"-/. TZ,eé"], 9)
    | st.builds("2024-01-31 10:05{}".format, joined([*DATE_PARTS[8:], " ", "Z"], 4))
    | st.sampled_from(["1", "-2", "1.5", "1,234", "2024-01-31", "1500-01-01", "NA", "9" * 17, None])
)
SPELLINGS = st.builds(
    Spelling,
    date_format=st.sampled_from([None, None, "%d/%m/%Y", "%Y-%m-%d %H:%M:%S.%f"]),
    has_semicolons=st.booleans(),
)


@seeded
@given(st.lists(CELLS, min_size=1, max_size=4), SPELLINGS)
def test_any_cells_have_one_type_that_they_all_fit(cells, spelling):
    column = pa.array(cells, pa.string())
    kind = type_for(forms_of(column, spelling))
    apart = Form(0)
    for row in range(len(column)):
        apart |= forms_of(column[row : row + 1], spelling)
    assert type_for(apart) == kind
    assert len(parse_inferred(column, kind, spelling).to_pylist()) == len(cells)
    try:
        times = parse_declared(column, pa.timestamp("us", "UTC"), spelling, may_drop_zeros=False)
    except MISFIT_ERRORS:
        assert kind != pa.timestamp("us", "UTC")
    else:
        assert len(times) == len(cells)


@seeded
@given(st.lists(st.tuples(CELLS, CELLS), min_size=2, max_size=5), SPELLINGS)
def test_a_columns_type_does_not_depend_on_the_columns_beside_it(pairs, spelling):
    columns = {str(at): pa.array(cells, pa.string()) for at, cells in enumerate(pairs)}
    together = forms_of_columns(columns, {}, dict.fromkeys(columns, spelling))
    for name, column in columns.items():
        assert type_for(Form(together[name])) == type_for(forms_of(column, spelling))


@seeded
@given(
    st.datetimes(datetime(1000, 1, 1)),
    st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%Y%m%d%H%M%S%f", "%b %d, %Y %I:%M:%S,%f %p"]),
)
def test_a_time_written_in_a_format_is_read_back(moment, date_format):
    cells = pa.array([moment.strftime(date_format)])
    parsed = parse_inferred(cells, pa.timestamp("us"), Spelling(date_format=date_format))
    assert parsed.to_pylist() == [moment]
