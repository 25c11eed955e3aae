from decimal import Decimal

import pyarrow as pa
import pytest

from gridbatch import CheckError, field


def test_two_files(grid, run, tmp_path):
    (tmp_path / "a.csv").write_text("Id,price,town\n1,1.00,Oslo\n2,2.00,Lima\n3,3.00,Rome\n")
    (tmp_path / "b.csv").write_text("town,Id,price\nOslo,1,1.01\nPisa,2,2.50\nBonn,4,4\n")
    outcome = run("diff a.csv b.csv --on id --tolerance Price=0.01 --exit-code", status=3)
    header, *lines = outcome.out.splitlines()
    assert header == "Id,_change,_fields,price,price_right,town,town_right"
    assert sorted(lines) == [
        '2,changed,"[""price"",""town""]",2.0,2.5,Lima,Pisa',
        "3,removed,[],3.0,,Rome,",
        "4,added,[],,4.0,,Bonn",
    ]
    assert outcome.err.splitlines() == [
        "3 keys differ: 1 added, 1 changed, 1 removed.",
        "Changes by field: price 1, town 1.",
    ]
    assert "with --on" in run("diff a.csv b.csv", status=2).err
    assert "FIELD=NUMBER" in run("diff a.csv b.csv --tolerance 1", status=2).err


def test_a_file_with_only_a_header(grid, run, tmp_path):
    (tmp_path / "a.csv").write_text("id,n\n1,2\n")
    (tmp_path / "b.csv").write_text("id,n\n")
    assert run("diff a.csv b.csv --on id").out.splitlines()[1:] == ["1,removed,[],2,"]


def test_a_table_equals_its_export(grid, run):
    records = {
        "id": ["1", "2"],
        "price": [Decimal("0.10"), None],
        "ratio": pa.array([0.1, float("nan")], pa.float32()),
        "note": ["", None],
        "none": pa.nulls(2, pa.int64()),
    }
    grid.from_arrow(pa.table(records)).distribute("id").save("t").write("t.csv")
    assert run("diff table:t t.csv --exit-code").err == "No key differs.\n"


def test_a_failed_check_commits_nothing(grid):
    table = grid.from_arrow(pa.table({"id": [1, 2]}))
    with pytest.raises(CheckError, match=r"'small'.*id=2"):
        grid.save({"all": table, "checked": table.check({"small": field("id") < 2})})
    assert not grid.tables()
