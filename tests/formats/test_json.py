import gzip
import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridbatch.formats.opening import open_source
from gridbatch.model.errors import InputError, SchemaError
from tests.formats.reading import CUTS, read, read_with_rejects, saved


def column_of(folder, values, **options):
    content = "".join(f'{{"v": {value}}}\n' for value in values)
    return read(saved(folder / "a.jsonl", content), **options)["v"].to_pylist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "null", "9007199254740993"], [1, None, 2**53 + 1]),
        (["1", "2.5"], [1.0, 2.5]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["0.1234567890123456789"], ["0.1234567890123456789"]),
        (["1e-400"], ["1e-400"]),
        (['"2024-01-31T09:05:00+01:00"'], ["2024-01-31T09:05:00+01:00"]),
        (['"007"', '"NA"', '""'], ["007", "NA", ""]),
        (["1", '"a"', "true", "[1]"], ["1", "a", "true", "[1]"]),
        (["[]", "[1, null]", "null", "[2.5]"], [[], [1.0, None], None, [2.5]]),
        (['{"a": 1}', '{"b": ["x"]}'], [{"a": 1, "b": None}, {"a": None, "b": ["x"]}]),
        (["{}", "null"], ["{}", None]),
    ],
    ids=str,
)
def test_no_value_changes(tmp_path, values, expected):
    assert repr(column_of(tmp_path, values)) == repr(expected)


def test_a_file_as_people_save_it(tmp_path):
    content = '\ufeff{"a": 1}\r\n\r\n  \r\n {"c": "é", "a": 2} \r\n{}'
    expected = {"a": [1, 2, None], "c": [None, "é", None]}
    assert read(saved(tmp_path / "a.jsonl", content)).to_pydict() == expected


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"a": 1,}', "invalid JSON at column"),
        ('{"a": 1} {"a": 2}', "invalid JSON at column"),
        ('{"a": [1, ]}', "trailing comma"),
        ('{"a": 1} // one', "no comments"),
        ("```json", "Markdown fence"),
        ("{", "goes on in the next line"),
        ("[", "begins an array"),
        ('[{"a": 1}]', "an array"),
        ("7", "a bare value"),
        ("null", "a bare value"),
        ('{"a": 1, "a": 2}', "'a' is repeated"),
        ('{"b": "\\ud800"}', "surrogate"),
        ('{"b": ' + "[" * 60 + "]" * 60 + "}", "nested more than"),
        ('{"b": ' + "[" * 200_000 + "]" * 200_000 + "}", "nested more than"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_line_is_an_error_or_a_reject(tmp_path, line, reason):
    path = saved(tmp_path / "a.jsonl", f'{{"a": 0}}\n\n{line}\n{{"a": 3}}\n')
    with pytest.raises(InputError, match=f"a.jsonl, line 3: .*{reason}"):
        read(path)
    table, rejects = read_with_rejects(path)
    assert table.to_pydict() == {"a": [0, 3]}
    assert [(bad["line"], bad["text"]) for bad in rejects] == [(3, line)]


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("date32", '"2024-01-31"', date(2024, 1, 31)),
        ("decimal(22,2)", "12345678901234567890.25", Decimal("12345678901234567890.25")),
        ("string", "12", "12"),
        (pa.list_(pa.int8()), "[1, 2]", [1, 2]),
        (pa.map_(pa.string(), pa.int64()), '{"a": 1, "b": 2}', [("a", 1), ("b", 2)]),
    ],
)
def test_declared_types(tmp_path, kind, value, expected):
    assert column_of(tmp_path, [value, "null"], types={"v": kind}) == [expected, None]


def test_a_misfit_names_its_line(tmp_path):
    with pytest.raises(InputError, match=r"line 2: field 'v' holds 1\.5"):
        column_of(tmp_path, ["1", "1.5"], types={"v": "int64"})


def test_types_for_a_field_that_no_record_has_are_refused(tmp_path):
    with pytest.raises(SchemaError, match="no field 'w'"):
        column_of(tmp_path, ["1"], types={"w": "int64"})


VALUES = st.recursive(
    st.sampled_from([None, True, 1, 2**60, 10**25, 0.5, 2.0, "a", '"', "2024-01-31"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(VALUES, min_size=1, max_size=4))
def test_any_values_read_the_same_however_they_are_cut_up(tmp_path_factory, values):
    found = column_of(tmp_path_factory.getbasetemp(), map(json.dumps, values))
    assert [value is None for value in found] == [value is None for value in values]


RECORDS = [{"a": 1, "s": 'é,"}]\\', "o": {"l": [1, 2]}}, {"a": 2, "s": "[{\n", "o": None}]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2, ensure_ascii=False) + "\n\n",
        "\ufeff \r\n" + json.dumps(RECORDS, indent="\t").replace("\n", "\r\n"),
        "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
    ],
)
def test_an_array_of_objects_gives_its_records(tmp_path, content):
    assert read(saved(tmp_path / "a.json", content)).to_pylist() == RECORDS
    packed = saved(tmp_path / "a.json.gz", gzip.compress(content.encode("utf-16-le")))
    assert read(packed, encoding="utf-16-le").to_pylist() == RECORDS


def test_arrays_empty_arrays_and_lines_mix_in_one_folder(tmp_path):
    for number, content in enumerate(['[{"a": 1}]', "[]", " [\n ]\n", '{"a": 2.5}']):
        saved(tmp_path / f"{number}.json", content)
    assert read(tmp_path).to_pydict() == {"a": [1.0, 2.5]}


def test_an_array_is_streamed(tmp_path):
    source = open_source(saved(tmp_path / "a.json", json.dumps(RECORDS * 500)), scratch_dir=None)
    sizes = [len(batch) for split in source.splits(1000) for batch in source.read(split, None, 999)]
    assert sum(sizes) == 1000
    assert max(sizes) < 50


@pytest.mark.parametrize(
    "element", ["7", "null", '{"a":\n,}', '{"a": 1} {"a": 2}', '{"b": "x\ny"}', '{"a": "x"}']
)
def test_a_bad_element_is_an_error_or_a_reject(tmp_path, element):
    path = saved(tmp_path / "a.json", f'[{{"a":\r\n0}},\n  {element},\n{{"a": 3}}]')
    with pytest.raises(InputError, match=r"a\.json, line 3: "):
        read(path, types={"a": "int64"})
    table, rejects = read_with_rejects(path, types={"a": "int64"})
    assert table["a"].to_pylist() == [0, 3]
    assert [(bad["line"], bad["text"]) for bad in rejects] == [(3, element)]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('[{"a": 1},\n{"a": 2}', "line 2: the JSON array does not end"),
        ('[{"a": 1},\n{"a": "x},\n{"a": 3}]', "line 2: the JSON array does not end"),
        ('[\n{"a": 1}]\n\n[{"a": 2}]', "line 4: text follows the end"),
    ],
)
def test_a_broken_array_is_an_error_even_with_rejects(tmp_path, content, reason):
    for cut in CUTS:
        with pytest.raises(InputError, match=reason):
            read_with_rejects(saved(tmp_path / "a.json", content), cuts=[cut])


@pytest.mark.parametrize("line", ["[INFO] started", '[{"a": 1}]', "[]"])
def test_a_bad_first_line_does_not_make_an_array_of_json_lines(tmp_path, line):
    table, rejects = read_with_rejects(saved(tmp_path / "a.json", f'{line}\n{{"a": 3}}\n'))
    assert (table.to_pylist(), [bad["text"] for bad in rejects]) == ([{"a": 3}], [line])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(VALUES | st.text('\\",]}\n', max_size=4), min_size=1, max_size=4), st.booleans())
def test_an_array_reads_as_its_lines_do(tmp_path_factory, values, is_indented):
    folder = tmp_path_factory.getbasetemp()
    content = json.dumps([{"v": value} for value in values], indent=1 if is_indented else None)
    found = read(saved(folder / "a.json", content))["v"].to_pylist()
    assert found == column_of(folder, map(json.dumps, values))
