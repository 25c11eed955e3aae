"""Comments, footers, padding and escapes, as other programs write them."""

import gzip
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from gridbatch.model.errors import InputError, UsageError
from tests.formats.reading import read, read_with_rejects, saved

pytestmark = pytest.mark.filterwarnings("error::gridbatch.InputWarning")
ANN = {"id": [1], "name": ["Ann"]}


def columns(folder, content, **options):
    return read(saved(folder / "a.csv", content), **options).to_pydict()


def rows(folder, content, **options):
    return list(zip(*columns(folder, content, **options).values(), strict=True))


@pytest.mark.parametrize(
    ("content", "names", "num_records"),
    [
        ("name,,\nAnn,Oslo,gold\nBo,Rome,blue\nCy,Lima,red", "name column_2 column_3", 3),
        ("name;;\nAnn;Oslo;gold\n", "name column_2 column_3", 1),
        ("name,,\nAnn,1,2\nBo,3,4\n", "name column_2 column_3", 2),
        ("name,,\r\r\nAnn,Oslo,gold\r\r\nBo,Rome,blue\r\r\n", "name column_2 column_3", 2),
        ("the first name,,\nAnn,Oslo,gold\nBo,Rome,blue\n", "the first name column_2 column_3", 2),
        ("Guests,,\nname,city,tier\nAnn,Oslo,gold\nBo,Rome,blue\n", "name city tier", 2),
        ("Sales,,\nRegion,2023,2024\nNorth,1,2\nSouth,3,4\n", "Region 2023 2024", 2),
        ("# exported Monday, by ops\nid,name\n1,Ann", "id name", 1),
        ("# exported Monday, by ops\nName,City\nAnn,Oslo", "Name City", 1),
        ("#a,b\n#c,d,e\n\nid;name\n1;Ann", "id name", 1),
        ('# one, "two\n' * 80 + "id,name\n1,Ann", "id name", 1),
        ("# exported\nid\n1\n2\n", "id", 2),
        ("#id,name\n1,Ann\n", "#id name", 1),
        ("#,name\nA,Ann\nB,Bo\n", "# name", 2),
        ("# id,name\n1,Ann\n", "# id name", 1),
        ("#color,name\n#fff,white\nred,red\n", "#color name", 2),
        ("##version 4\n#id\tname\tcity\n1\tAnn\tOslo\n", "#id name city", 1),
    ],
)
def test_the_header_is_told_from_titles_comments_and_records(tmp_path, content, names, num_records):
    table = read(saved(tmp_path / "a.csv", content))
    assert (" ".join(table.column_names), table.num_rows) == (names, num_records)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ('# a,"b\nid,name\n#c,"d\n1,Ann\n# end', {"comment": "#"}, ANN),
        ("// a\r\n1,Ann\r\n// b\\\r\n", {"comment": "//", "names": list(ANN), "escape": "\\"}, ANN),
        ('a,b\n"x\n#y",#z\n"#q",w\n', {"comment": "#"}, {"a": ["x\n#y", "#q"], "b": ["#z", "w"]}),
        ("a\n1\n#x\n\n2\n", {"comment": "#", "keep_empty_rows": True}, {"a": [1, None, 2]}),
        ("id,name\n1,Ann\nTotal,1", {"skip_footer": 1}, ANN),
        ('id,name\r\n1,Ann\r\n\r\nSource: "x\r\n(1 row)\r\n,\r\n\r\n', {"skip_footer": 2}, ANN),
        ("id,name\n1,Ann\nTotal,1\n# end\n", {"skip_footer": 1, "comment": "#"}, ANN),
        ("id,name\n1,Ann,\n(1 row)\n", {"skip_footer": 1}, ANN),
        ("id,name\n1,Ann\n", {"skip_footer": 5}, {"id": [], "name": []}),
        (
            gzip.compress(b"id,name\n1,Ann\nx\n", mtime=0),
            {"skip_footer": 1, "compression": "gzip"},
            ANN,
        ),
        ("id,name\n1,Ann\né\n".encode("utf-16"), {"skip_footer": 1, "encoding": "utf-16"}, ANN),
        ('id, name\n1, "Ann"\n', {"trim": True}, ANN),
        ('a,b\n "x, ""y""" ,\t"z"\n', {"trim": True}, {"a": ['x, "y"'], "b": ["z"]}),
        ('a,b\n"x, ""y"" ", "5 in\n', {"trim": True}, {"a": ['x, "y"'], "b": ['"5 in']}),
    ],
)
def test_comments_footers_and_padding_are_left_out(tmp_path, content, options, expected):
    assert columns(tmp_path, content, **options) == expected


def test_each_file_loses_its_own_footer_however_long(tmp_path):
    saved(tmp_path / "1.csv", "n\n1\n2\n" + "x" * 100_000 + "\n")
    saved(tmp_path / "2.csv", "n\n3\nend\n")
    assert read(tmp_path, skip_footer=1)["n"].to_pylist() == [1, 2, 3]


def test_a_bad_row_keeps_its_line_among_comments(tmp_path):
    path = saved(tmp_path / "a.csv", "a,b\n#x\n1,2\n#y\n3\n")
    assert [bad["line"] for bad in read_with_rejects(path, comment="#")[1]] == [5]


@pytest.mark.parametrize(
    ("dialect", "content", "expected"),
    [
        ("postgres", "1\ta\\nb\t\\N\n", [(1, "a\nb", None)]),
        (
            "postgres",
            '\\\\N\t"x\n\t\\\\n\\t\n\\N\t\\N\n\\.\n',
            [("\\N", '"x'), ("", "\\n\t"), (None, None)],
        ),
        ("postgres", "\\303\\251\\x41\\134\\116\\f\\v\\b\\r\\q\n", [("éA\\N\f\v\b\rq",)]),
        ("postgres", "a\n\n\\N\n\\\\.\n", [("a",), ("",), (None,), ("\\.",)]),
        (
            "mysql",
            "1\ta\\\nb\\\tc\t\\N\n2\t\\0\\Z\\f\tx\n",
            [(1, "a\nb\tc", None), (2, "\0\x1af", "x")],
        ),
        ("spark", 'a,b\n"say \\"hi\\"",C:\\temp\\new\n', [('say "hi"', "C:\\temp\\new")]),
        (
            "spark",
            'a,b\nC:\\,\\\\host\\\n"x,\\\\","\\t"\n',
            [("C:\\", "\\\\host\\"), ("x,\\", "\\t")],
        ),
    ],
)
def test_a_dialect_reads_what_its_writer_meant(tmp_path, dialect, content, expected):
    assert rows(tmp_path, content, dialect=dialect) == expected


def test_other_options_go_before_those_of_a_dialect(tmp_path):
    options = {"dialect": "mysql", "delimiter": ",", "quote": '"', "header": True}
    assert rows(tmp_path, 'a,b\n"x\\"\\n",\\N\n', **options) == [('x"\n', None)]
    with pytest.raises(UsageError, match="leave escape= out"):
        rows(tmp_path, "a\n", dialect="spark", escape="^")


@pytest.mark.parametrize(
    ("content", "options", "advice"),
    [
        ("id,n\n1,5\n2,6\n(2 rows)", {}, "line 4: .*skip_footer="),
        ("id,n\n1,5\nTotal,5", {"types": {"id": "int64"}}, "line 3: .*skip_footer="),
        ("id,n\n1,5\n# note\n2,6\n", {}, "line 3: .*comment='#'"),
        ('id,n\n1,x\n2, "a, b"\n', {"trim": False}, "line 3: .*trim=True"),
        ('id,n\n1,"say \\"hi\\""\n', {}, "line 2: .*dialect='spark'"),
        ("id\tn\n1\tx\n2\ta\\\tb\n", {}, "line 3: .*dialect='mysql'"),
        ("x\t\\N\t\\N\n", {}, "line 1: .*header=False.*dialect='postgres'"),
        (b"a\n" + b"x\r\n" * 70_000 + b"\x81\n", {"encoding": "cp1252"}, "line 70002: .*encoding="),
        ("a\nb\nc".encode("utf-16")[:-1], {"encoding": "utf-16"}, "line 3: .*encoding="),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_names_the_option_that_helps(tmp_path, content, options, advice):
    with pytest.raises(InputError, match=advice):
        columns(tmp_path, content, **options)


def values(folder, cells, **options):
    return columns(folder, "k|v\n" + "".join(f"k|{cell}\n" for cell in cells), **options)["v"]


def test_a_code_with_an_e_in_it_is_no_number(tmp_path):
    for codes in (["41E0207", "41E207", "15E3", "15000"], ["1.5", "12e3"]):
        assert values(tmp_path, codes) == codes
    assert values(tmp_path, ["1.5e3", "15E+3", "1e5", "25e-1"]) == [1500, 15000, 1e5, 2.5]
    assert values(tmp_path, ["15E3"], types={"v": "float64"}) == [15000]


def test_a_zone_may_stand_apart_from_its_time(tmp_path):
    zones = [" +0100", " +01:00", " +01", " +0100 CET", " GMT+0100", "+01"]
    cells = [f"2025-03-04 10:00:00{zone}" for zone in zones]
    cells += ["2025-03-04T09:00 Z", "4 Mar 2025 9:00:00 GMT", "2025-03-04 09:00:00.25 UTC"]
    nine = datetime(2025, 3, 4, 9, tzinfo=UTC)
    expected = [nine] * 8 + [nine.replace(microsecond=250_000)]
    assert values(tmp_path, cells) == expected
    assert values(tmp_path, cells, types={"v": "timestamp[ms, UTC]"}) == expected
    assert values(tmp_path, ["2025-03-04 10:00:00 CST"]) == ["2025-03-04 10:00:00 CST"]


@pytest.mark.parametrize(
    ("date_format", "cell", "zone"),
    [
        ("%d.%m.%Y %H:%M:%S.%f", "04.03.2025 10:00:07.25", None),
        ("%Y-%m-%d %H:%M:%S,%f", "2025-03-04 10:00:07,250", None),
        ("%Y%m%d%H%M%S%f", "20250304100007250000", None),
        ("%b %d %Y %I:%M:%S:%f%p", "Mar  4 2025 10:00:07:250AM", None),
        ("%d/%m/%Y %T.%f %z", "4/3/2025 11:00:07.25 +0100", UTC),
    ],
)
def test_a_date_format_takes_fractions_of_a_second(tmp_path, date_format, cell, zone):
    expected = datetime(2025, 3, 4, 10, 0, 7, 250_000, zone)
    assert values(tmp_path, [cell, ""], date_format=date_format) == [expected, None]


def test_a_field_typed_as_a_number_takes_a_ledgers_negatives(tmp_path):
    cells = ["10.50-", "(10.50)", "(1,000.50)", "-1", "2"]
    expected = list(map(Decimal, ["-10.50", "-10.50", "-1000.50", "-1", "2"]))
    assert values(tmp_path, cells, types={"v": "decimal(9,2)"}) == expected
    assert values(tmp_path, ["1.000,5-"], types={"v": "float64"}, decimal=",") == [-1000.5]
    assert values(tmp_path, ["(7)", "7-"], types={"v": "int8"}) == [-7, -7]
    for misfit in ("(-1)", "-1-", "(1)-", "1--", "()"):
        with pytest.raises(InputError, match="does not fit"):
            values(tmp_path, [misfit], types={"v": "float64"})
