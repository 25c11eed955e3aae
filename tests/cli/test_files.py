"""`duplicates` and `load`."""

import dataclasses
import gzip
import re
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from gridbatch.cli.read_flags import READ_FLAGS
from gridbatch.cli.write_flags import WriteFlags
from gridbatch.formats.options import READ_OPTIONS, WRITE_OPTIONS
from tests.client.support import rows

SCANS = "Bar Code,station,grams\n007,north,5\n7,north,6\n,south,7\n007,south,8\n,west,9\n"
REPEATS = [["Bar Code", "station", "grams"], ["007", "north", "5"], ["007", "south", "8"]]


@pytest.fixture(autouse=True)
def scans_csv(grid, tmp_path):
    (tmp_path / "scans.csv").write_text(SCANS)


def test_every_option_of_read_and_write_has_a_flag():
    assert set().union(*READ_OPTIONS.values()) <= READ_FLAGS.keys()
    assert set().union(*WRITE_OPTIONS.values()) <= {f.name for f in dataclasses.fields(WriteFlags)}


def test_duplicates_of_a_file_a_pipe_and_a_table_are_the_same(run):
    run("load scans.csv --table scans --index barcode")
    for source in ("scans.csv", "-", "--table scans"):
        outcome = run(f"duplicates {source} --by ' BAR CODE'", stdin=SCANS)
        assert (outcome.rows, outcome.err) == (REPEATS, "")


def test_no_duplicates_gives_the_header_alone(run):
    assert run("duplicates scans.csv --by 'station, Grams'").rows == REPEATS[:1]


def test_duplicates_go_to_the_format_that_the_ending_names(run):
    assert run("duplicates scans.csv --by station -o a.parquet").err == (
        "Wrote 4 records to a.parquet.\n"
    )
    assert sorted(pq.read_table("a.parquet")["grams"].to_pylist()) == [5, 6, 7, 8]


def test_input_and_output_have_flags_of_their_own(run):
    flags = "--delimiter '|' --output-delimiter ';' --no-output-header --escape-formulas --bom"
    outcome = run(f"duplicates - --by a {flags}", stdin="a|b\n1|=x\n1|y\n")
    assert outcome.out == "\ufeff1;'=x\n1;y\n"


def test_a_field_of_json_lines_is_matched_wherever_it_first_occurs(run):
    early = '{"Id": 0, "padding": "%s"}\n' % ("x" * 1000)
    Path("a.jsonl").write_text(early * 2000 + '{"id": 1, "Late": 2}\n' * 2)
    for key in ("id", "late"):
        assert len(run(f"duplicates a.jsonl --by {key}").rows) == 1 + 2


@pytest.mark.parametrize(
    ("content", "flags", "records"),
    [
        ("a\nGröße\n".encode("cp1252"), "--encoding cp1252", [{"a": "Größe"}]),
        (gzip.compress(b'{"a": 1}\n', mtime=0), "--format jsonl --compression gzip", [{"a": 1}]),
        (b"1,2\n", "--no-header --names 'a, b'", [{"a": 1, "b": 2}]),
        (b"x,y\na,b\n1\n", "--skip-rows 1 --pad-short-rows", [{"a": 1, "b": None}]),
        (b"a\tb\n-\t x \n", "--delimiter tab --nulls - --trim", [{"a": None, "b": "x"}]),
        (b'a,b\n"x,1\n', "--quote ''", [{"a": '"x', "b": 1}]),
        (b"a\n;x\n1\nend\n", "--comment ';' --skip-footer 1", [{"a": 1}]),
        (b"x\\ny\n", "--dialect postgres --names a", [{"a": "x\ny"}]),
        (b"a;b\n1.234,5;x\n", "--decimal , --thousands .", [{"a": 1234.5, "b": "x"}]),
        (b"a\n01/02/2026\n", "--date-format %d/%m/%Y", [{"a": date(2026, 2, 1)}]),
        (
            b"a,b\n01/02/2026,01/02/2026\n",
            "--date-format A=%d/%m/%Y --date-format b=%m/%d/%Y",
            [{"a": date(2026, 2, 1), "b": date(2026, 1, 2)}],
        ),
        (
            b"Zip,Unit Price\n1,2.5\n",
            "--type zip=string --type 'unit_price = decimal(9,2)' --file-field source",
            [{"Zip": "1", "Unit Price": Decimal("2.50"), "source": "standard input"}],
        ),
    ],
)
def test_flags_settle_how_a_file_is_read(run, grid, content, flags, records):
    run(f"load - --table t {flags}", stdin=content)
    assert rows(grid.table("t")) == records


def test_a_doubt_about_a_file_is_printed_once_and_names_its_flags(run):
    content = b'X,1, "a"\nY,2, "b"\nTotal,3,\n'
    header, trim, footer = re.findall("Warning: .*", run("load - --table t", stdin=content).err)
    assert re.search("line 1: .* --no-header", header)
    assert re.search("line 2: .* --trim.* --no-trim", trim)
    assert re.search("line 3: .* --skip-footer 1", footer)
    settled = run("load - --table u --header --no-trim --skip-footer 0", stdin=content)
    assert "Warning" not in settled.err


@pytest.mark.parametrize(
    ("content", "flags", "status", "message"),
    [
        ("a\nGröße\n".encode("cp1252"), "", 1, "with --encoding, such as"),
        (b"a,b\n1,2\n3,4\n5\n", "", 1, "line 4.* --pad-short-rows"),
        (b'a,b\n"x,1\n', "", 1, r"--quote ''.* --escape '\\'"),
        (b"a,a\n1,2\n", "", 1, "--names and --header"),
        (b"a\nx\n", "--type a=int64", 1, "line 2"),
        (b"a\n1\n", "--type b=int64", 1, "--type: there is no field 'b'"),
        (b"a\n1\n", "--type a=whole", 2, "'whole'"),
        (b"a\n1\n", "--type a", 2, "--type takes FIELD=TYPE"),
        (b"a\n1\n", "--delimiter ';;'", 2, "--delimiter ';;' is not valid"),
        (b"a\n1\n", "--names a,", 2, r"--names \['a', ''\] is not valid"),
        (b"a\n1\n", "--decimal , --thousands ,", 2, "--decimal and --thousands must differ"),
        (b"a\n1\n", "--format text --trim", 2, "no option --trim .*are: --compression, --encod"),
        (b"barcode\n1\n", "--index barcod", 1, "--index: .* Did you mean 'barcode'"),
        (b"a\n1\n", "--order-by a", 2, "needs --index"),
        (b"a\n1\n", "--append --replace", 2, "not both"),
        (b"a\n1\n", "scan.csv", 1, "scan.csv does not exist. Did you mean 'scans.csv'"),
    ],
)
def test_a_mistake_is_told_in_flags_and_stores_nothing(run, grid, content, flags, status, message):
    error = run(f"load - --table t {flags}", stdin=content, status=status).err
    assert re.search(message, error) and not re.search(r"[a-z]=", error), error
    assert grid.tables() == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "either files or --table"),
        ("scans.csv --table scans", "either files or --table"),
        ("--table scans --encoding cp1252", "--encoding is for reading files"),
        ("scans.csv --output-delimiter ab", "--output-delimiter ab is not valid"),
        ("scans.csv -o repeats.xlsx", "ends in .csv, with --bom"),
        ("scans.csv --by Station", "--by names 'station' twice"),
        ("scans.csv --slots 1", "--slots is for work without a cluster, but GRIDBATCH_ADDRESS"),
    ],
)
def test_wrong_usage_of_duplicates(run, flags, message):
    assert message in run(f"duplicates --by station {flags}", status=2).err


def test_a_path_that_looks_like_an_option_keeps_its_spelling(run):
    error = run("load format=csv/a.csv --table t", status=1).err
    assert error.startswith("format=csv/a.csv does not exist")


def test_bad_rows_are_set_aside_and_counted(run, grid):
    ragged = "a,b\n1,2\n1,3\n4,5,6\n7,8\n"
    loaded = run("load - --table t --rejects bad --json", stdin=ragged)
    assert (loaded.json["records_loaded"], loaded.json["rows_rejected"]) == (3, 1)
    assert [(row["line"], row["text"]) for row in rows(grid.table("bad"))] == [(4, "4,5,6")]
    assert run("duplicates - --by a --rejects bad -o a.csv", stdin=ragged).err.splitlines() == [
        "Left out 1 bad row: see the table 'bad'.",
        "Wrote 2 records to a.csv.",
    ]


def test_load_creates_appends_and_replaces(run, grid):
    load = "load scans.csv --table scans"
    created = run(f"{load} --index station --order-by 'bar code' --chunks 3 --json").json
    layout = {"index": ["station"], "order_by": ["Bar Code"], "num_chunks": 3, "records_loaded": 5}
    assert created.items() >= layout.items()
    assert "Give --append or --replace" in run(load, status=1).err
    assert run(f"{load} --append --index Station").out == (
        "Loaded 5 records into 'scans', indexed by station. It has 10 in all.\n"
    )
    for other_layout in ("--index grams", "--chunks 4", "--index station --order-by grams"):
        assert "keeps its layout" in run(f"{load} --append {other_layout}", status=1).err
    run(f"{load} --replace --chunks 2")
    table = grid.table("scans").describe()
    assert (table.num_records, table.index, table.num_chunks) == (5, [], 2)


@pytest.mark.parametrize("mode", ["", "--append", "--replace"])
def test_a_commit_id_makes_a_second_load_do_nothing(run, grid, mode):
    load = f"load scans.csv --table scans --commit-id monday --json {mode}"
    assert run(load).json["records_loaded"] == 5
    again = run(load)
    assert again.json["records_loaded"] == 0 and "already taken" in again.err
    assert grid.table("scans").count() == 5
