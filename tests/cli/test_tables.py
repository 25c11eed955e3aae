"""The commands that show, export and remove stored tables."""

import gzip
import json
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

PARTS = [
    {"id": 1, "Part Name": "=1+1", "made": date(2026, 3, 2), "tags": ["a"]},
    {"id": 20, "Part Name": "歯車", "made": None, "tags": []},
    {"id": 300, "Part Name": "[red]\x1b[2J\u202e\n", "made": None, "tags": None},
]
AS_JSON = [part | {"made": part["made"] and str(part["made"])} for part in PARTS]


@pytest.fixture(autouse=True)
def parts(grid):
    with grid.writer("parts") as writer:
        writer.write(pa.RecordBatch.from_pylist(PARTS))


def test_cat_alters_nothing(run):
    assert run("cat parts --fields 'part name,ID'").rows == [
        ["Part Name", "id"],
        *([part["Part Name"], str(part["id"])] for part in PARTS),
    ]
    assert list(map(json.loads, run("cat parts --format jsonl").out.splitlines())) == AS_JSON


def test_head_aligns_columns_and_shows_text_as_text(run):
    assert run("head parts --fields id,part_name,made").out.splitlines() == [
        " id  Part Name             made",
        "---  --------------------  ----------",
        "  1  =1+1                  2026-03-02",
        " 20  歯車",
        r"300  [red]\x1b[2J\u202e\n",
    ]


@pytest.mark.parametrize("number", [0, 2])
def test_head_takes_a_number_of_records(run, number):
    assert run(f"head parts -n {number} --json").json == AS_JSON[:number]
    assert len(run(f"head parts -n {number}").out.splitlines()) == 2 + number


def test_export_to_a_file_or_a_folder(run):
    assert run("export parts all").err == "Wrote 3 records to the folder all.\n"
    assert pq.read_table("all").to_pylist() == PARTS
    assert "already exists" in run("export parts all", status=1).err
    run("export parts a.csv.gz --fields part_name,id --escape-formulas --no-header --delimiter ';'")
    assert gzip.decompress(Path("a.csv.gz").read_bytes()).startswith(b"'=1+1;1\n")
    assert "no option --bom for parquet" in run("export parts a.parquet --bom", status=2).err


def test_ls_and_describe(run, grid):
    grid.table("parts").distribute("id", order_by="made").save("[b]by id")
    listed = run("ls --json").json
    assert [(t["name"], t["num_records"], t["index"]) for t in listed] == [
        ("[b]by id", 3, ["id"]),
        ("parts", 3, []),
    ]
    assert run("ls").out.splitlines()[2].startswith("[b]by id        3  ")
    described = run("describe '[b]by id' --json").json
    assert described.items() >= listed[0].items()
    assert described["schema"][1] == {"name": "Part Name", "type": "string"}
    lines = [line.split() for line in run("describe '[b]by id'").out.splitlines()]
    assert ["order", "by", "made"] in lines and ["id", "int64"] in lines


@pytest.mark.parametrize(
    "line",
    [
        *(f"{command} part" for command in ("cat", "head", "describe", "compact", "rm parts")),
        "export part a.csv",
        "duplicates --table part --by id",
    ],
)
def test_a_mistyped_table_gets_a_suggestion_and_changes_nothing(run, grid, tmp_path, line):
    assert "There is no table 'part'. Did you mean 'parts'?" in run(line, status=1).err
    assert grid.tables() == ["parts"] and not list(tmp_path.iterdir())


def test_rm(run):
    assert run("rm parts parts").out == "Removed 'parts', of 3 records.\n"
    assert run("ls --json").json == []


def test_compact(run, grid):
    grid.table("parts").save("parts", mode="append")
    assert run("compact parts --json").json["segments_after"] == 1
    assert run("compact parts").out == "'parts' is compact already.\n"
    assert grid.table("parts").collect().to_pylist() == PARTS * 2
