"""CSV files as people save them."""

import codecs
import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridbatch.formats.text import blocks as text_blocks
from gridbatch.model.errors import InputError, UsageError
from tests.formats.reading import WHOLE, read, read_with_rejects, saved

CLEAN = "id,name,price\n1,Ann,1.5\n2,Zoë,20.25\n"
RECORDS = [{"id": 1, "name": "Ann", "price": 1.5}, {"id": 2, "name": "Zoë", "price": 20.25}]

FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty lines": "\n\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,\n"),
    "a line of spaces": CLEAN + "   \n",
    "title": "Prices for March\n" + CLEAN,
    "title and gap": "Prices\nExported 2024-03-01\n\n" + CLEAN,
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "all quoted": '"id","name","price"\n"1","Ann","1.5"\n"2","Zoë","20.25"\n',
    "padded names and numbers": "id , name, price\n 1,Ann, 1.5\n2 ,Zoë,20.25 \n",
    "delimiter ends each row": CLEAN.replace("\n", ",\n"),
    "delimiter ends each record": "id,name,price\n1,Ann,1.5,\n2,Zoë,20.25,\n",
    "end of file mark": CLEAN + "\x1a",
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    path = saved(tmp_path / "a.csv", content)
    assert read(path).to_pylist() == RECORDS
    assert read(path, fields=["price"]).to_pydict() == {"price": [1.5, 20.25]}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace(",", "~"), {"delimiter": "~"}),
        ("a,b,c\nd,e,f\n" + CLEAN, {"skip_rows": 2}),
        (CLEAN.partition("\n")[2], {"names": ["id", "name", "price"]}),
        (CLEAN.replace("name", "id"), {"names": ["id", "name", "price"], "header": True}),
        (CLEAN.replace(",", " , "), {"trim": True}),
        (CLEAN.replace("Ann", "'Ann'"), {"quote": "'"}),
    ],
)
def test_an_option_settles_what_the_file_does_not_show(tmp_path, content, options):
    assert read(saved(tmp_path / "a.csv", content), **options).to_pylist() == RECORDS


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,x\n2,y\n", {"header": False}, {"column_1": [1, 2], "column_2": ["x", "y"]}),
        (",a\n0,x\n1,y\n", {}, {"column_1": [0, 1], "a": ["x", "y"]}),
        ("a,b\n1,2\n3\n", {"pad_short_rows": True}, {"a": [1, 3], "b": [2, None]}),
        ("a,b\n1,2\n,\n", {"keep_empty_rows": True}, {"a": [1, None], "b": [2, None]}),
        ("a\n1\n\n2\n", {"keep_empty_rows": True}, {"a": [1, None, 2]}),
        ('"a"\n"x"\n""\n', {}, {"a": ["x", None]}),
        ('a\n1\n""\n2\n', {}, {"a": [1, None, 2]}),
        ('a,b\n"x\\"y",1\n', {"escape": "\\"}, {"a": ['x"y'], "b": [1]}),
        ('a,b\n"x,1\n', {"quote": ""}, {"a": ['"x'], "b": [1]}),
        ('a,b\n5" pipe,1\n7" pipe,2\n', {}, {"a": ['5" pipe', '7" pipe'], "b": [1, 2]}),
        ('a,b\n"",1\n,2\n', {}, {"a": ["", None], "b": [1, 2]}),
        ("name\nAnn; Jo\nBo\n", {}, {"name": ["Ann; Jo", "Bo"]}),
        ("Lost items\n\ncode\n1\n2\n", {}, {"code": [1, 2]}),
        ("lost item\n\nA1\n1\n2\n", {}, {"lost item": ["A1", "1", "2"]}),
        ("id,\nAnn,Rome\n", {}, {"id": ["Ann"], "column_2": ["Rome"]}),
        ("tags\na;b\nc;d\ne;f\n", {"delimiter": ","}, {"tags": ["a;b", "c;d", "e;f"]}),
        ("a,b\n", {}, {"a": [], "b": []}),
        ("", {}, {}),
    ],
)
def test_unusual_rows(tmp_path, content, options, expected):
    assert read(saved(tmp_path / "a.csv", content), **options).to_pydict() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3\n4,5\n", "line 3: the row has 1 cell, where 2"),
        ('a,b\n"x\ny",2\n\n3,4,5\n6,7\n', "line 5: the row has 3 cells, where 2"),
        ('a,b\n1,2\n3,"x\n4,5\n', "line 3: a cell has an unclosed quote"),
        ('a,b\n1,"x\n2,"y"\n', "line 2: a cell has an unclosed quote"),
        ('a,"b\n1,2\n', "line 1: the header has an unclosed quote"),
        ("full name of customer\nSmith, John\n", "line 2: the row has 2 cells"),
        ("Staff\nname;city\nAnn;Rome\nBo;Oslo\n", "line 1: every line but this one.*skip_rows="),
        ("a,b,a\n1,2,3\n", "line 1: the header names 'a' 2 times"),
        ("a,b;c\n1,2;3\n", "line 1: both .* could be the delimiter.*delimiter="),
        (CLEAN.encode("cp1252"), "line 3: the text is not valid utf-8.*encoding="),
        (CLEAN.encode("utf-16"), "line 1: .*encoding="),
        ("a,b\n1,2\n".encode("utf-16-le"), "line 1: .*encoding="),
        ("a,\n" + "1,\n" * 200 + "2,x\n", "line 202: cell 2 holds 'x', but its column has no name"),
    ],
)
@pytest.mark.parametrize("cut", [WHOLE, (40, 16)])
def test_a_fault_is_an_error_with_the_file_and_the_line(tmp_path, content, message, cut):
    with pytest.raises(InputError, match=f"bad.csv, {message}"):
        read(saved(tmp_path / "bad.csv", content), cuts=[cut])


def test_bad_rows_can_be_kept_apart(tmp_path):
    path = saved(tmp_path / "a.csv", 'n,t\n1,a\n2\n3,"b\nc"\nx,d\n5,"e\n6,f\n7,g,h\n')
    table, rejects = read_with_rejects(path, types={"n": "int64"})
    assert table.to_pydict() == {"n": [1, 3, 6], "t": ["a", "b\nc", "f"]}
    assert [(bad["line"], bad["text"]) for bad in rejects] == [
        (3, "2"),
        (6, "x,d"),
        (7, '5,"e'),
        (9, "7,g,h"),
    ]
    assert {bad["file"] for bad in rejects} == {str(path)}
    assert "'n' holds 'x'" in rejects[1]["reason"]


CELLS = st.text('a1 ,;"\n\r\té\ufeff', min_size=1, max_size=6)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=8), st.sampled_from(["\n", "\r\n"]))
def test_quoted_line_breaks_give_the_same_records_at_any_block_size(tmp_path_factory, rows, end):
    text = io.StringIO()
    quoting = csv.QUOTE_MINIMAL if end == "\r\n" else csv.QUOTE_ALL
    csv.writer(text, lineterminator=end, quoting=quoting).writerows([("a", "b"), *rows])
    path = saved(tmp_path_factory.getbasetemp() / "quoted.csv", text.getvalue())
    table = read(path, delimiter=",", types={"a": "string", "b": "string"})
    assert [tuple(record.values()) for record in table.to_pylist()] == rows


@pytest.mark.slow
def test_a_record_of_many_megabytes_is_read(tmp_path):
    long = "x\n" * 3_000_000
    path = saved(tmp_path / "a.csv", f'a,b\n1,"{long}"\n2,y\n')
    assert read(path, cuts=[(1 << 20, 1 << 20)])["b"].to_pylist() == [long, "y"]


@pytest.mark.parametrize(
    ("name", "start"), [("a.csv", 'a,b\n1,"'), ("a.jsonl", '{}\n{"a": "'), ("a.txt", "a\n")]
)
def test_a_record_above_the_limit_is_refused_without_reading_it_all(tmp_path, name, start):
    path = saved(tmp_path / name, start)
    with path.open("ab") as file:
        file.truncate(64 * text_blocks.MAX_RECORD_BYTES)  # A hole: it takes no room.
    with pytest.raises(InputError, match=f"{name}, line 2: .* limit of 64"):
        read(path, cuts=[(64 << 20, 1 << 22)])


def test_a_byte_order_mark_is_text_except_at_the_start(tmp_path):
    path = saved(tmp_path / "a.csv", codecs.BOM_UTF8 + "a,b\n\ufeffx,1\n".encode())
    assert read(path).to_pydict() == {"a": ["\ufeffx"], "b": [1]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sep": ";"}, "no option 'sep'.*Did you mean 'delimiter'"),
        ({"delimiter": "::"}, "one ASCII character"),
        ({"encoding": "martian"}, "the name of an encoding"),
        ({"decimal": ",", "thousands": ","}, "must differ"),
        ({"format": "xlsx"}, "no format 'xlsx'"),
        ({"format": "jsonl", "header": False}, "belongs to format='csv'"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        read(saved(tmp_path / "a.csv", CLEAN), **options)
