import pytest

from tests.client.support import column, rows

UPSERT = "load - --table people --upsert --on id --latest-by seq --delete-when op=D"


def test_a_change_log_is_loaded_listed_read_reverted_and_erased(run, grid, tmp_path):
    first = "id,seq,op,city\n007,1,I,Oslo\n008,2,I,Rome\n007,5,U,Bergen\n"
    run(f"{UPSERT} --index id --keep 7d", stdin=first)
    second = "id,seq,op,city,zip\n008,7,D,,\n007,3,U,Lima,1\n009,8,I,Pisa,56\n"
    assert "--new-fields" in run(UPSERT, stdin=second, status=1).err
    assert run(f"{UPSERT} --new-fields --commit-id tue", stdin=second).out == (
        "Loaded 1 record into 'people', indexed by id. It has 2 in all.\n"
    )
    assert sorted(run("cat people --fields id,city,zip").rows[1:]) == [
        ["007", "Bergen", ""],
        ["009", "Pisa", "56"],
    ]
    assert sorted(run("cat people --version 1").rows) == [
        ["007", "5", "Bergen"],
        ["008", "2", "Rome"],
        ["id", "seq", "city"],
    ]
    assert "Versions 1 to 2 are kept" in run("head people --version 3", status=1).err
    listed = run("history people --json").json
    assert [(v["commit_id"], v["records_added"], v["records_removed"]) for v in listed] == [
        (None, 2, 0),
        ("tue", 1, 1),
    ]
    assert "That is version 3, of 2 records" in run("revert people 1").out
    assert run("history people").out.splitlines()[-1].split()[3:] == ["revert", "1", "1", "2"]

    (tmp_path / "forget.csv").write_text("id\n007\n")
    assert "Erased 1 record" in run("erase people --keys forget.csv").out
    assert column(grid.table("people", version=2), "id") == ["009"]


@pytest.mark.parametrize(("spelt", "other"), [("1", "0"), ("true", "false"), ("1.0", "0.5")])
def test_the_value_of_delete_when_has_its_fields_type(run, grid, spelt, other):
    log = f"id,gone\n1,{spelt}\n2,{other}\n"
    run(f"load - --table t --upsert --on id --delete-when gone={spelt}", stdin=log)
    assert rows(grid.table("t")) == [{"id": 2}]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--on id", "need --upsert"),
        ("--upsert --append", "not both"),
        ("--upsert", "has no index"),
        ("--upsert --on id --delete-when op", "FIELD=VALUE"),
        ("--keep 7", "'7d'"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(run, grid, flags, complaint):
    assert complaint in run(f"load - --table t {flags}", stdin="id,op\n1,I\n", status=2).err
    assert grid.tables() == []
