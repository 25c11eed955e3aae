import datetime
import itertools
from decimal import Decimal

import pyarrow as pa
import pytest

from gridbatch import GridBatchWarning, Replace, SchemaError, Upsert, UsageError, field, literal
from tests.changes.support import of, values
from tests.client.support import column

LOGGED = Upsert("id", latest_by="seq", delete_when=field("op") == "D")
LOG = [
    [(1, 1, "I", "Oslo"), (2, 2, "I", "Rome"), (1, 5, "U", "Bergen")],
    [(2, 7, "D", None), (1, 3, "U", "Lima")],
    [(2, 6, "U", "Pisa"), (3, 8, "I", None)],
]
LOG_SCHEMA = pa.schema({"id": "int64", "seq": "int64", "op": "string", "city": "string"})


def log(grid, entries):
    records = [dict(zip(LOG_SCHEMA.names, entry, strict=True)) for entry in entries]
    return grid.from_arrow(pa.Table.from_pylist(records, LOG_SCHEMA))


def test_a_log_gives_the_same_table_in_any_order_of_its_batches(grid):
    for number, batches in enumerate(itertools.permutations(LOG)):
        for batch in batches:
            records = log(grid, batch)
            saved = (records.distribute("id", chunks=2) if number % 2 else records).save(
                f"t{number}", mode=LOGGED
            )
        assert sorted(values(saved)) == [(1, 5, "Bergen"), (3, 8, None)]


def test_a_log_in_csv_files_is_read_with_the_tables_types(grid, tmp_path):
    of(grid, id=["007"], seq=[1], city=["Oslo"]).distribute("id", chunks=2).save("t")
    (tmp_path / "log.csv").write_text("op,id,seq,city\nD,007,2,\nI,8,3,1234\n")
    assert values(grid.read(tmp_path / "log.csv").save("t", mode=LOGGED)) == [("8", 3, "1234")]


def test_a_key_replaces_all_stored_records_and_goes_to_the_end_of_a_plain_table(grid):
    of(grid, id=[1, 2, 1, 3], n=[0, 0, 0, 0]).save("t")
    saved = of(grid, id=[9, 1, 2, 9], n=[1, 2, 3, 4]).rechunk(2).save("t", mode=Upsert("id"))
    assert values(saved) == [(3, 0), (1, 2), (2, 3), (9, 4)]


def test_an_absent_field_keeps_its_value_and_a_null_is_a_value(grid):
    of(grid, id=[1, 2], a=[1, 2], b=["x", "y"]).distribute("id", chunks=1).save("t")
    saved = of(grid, a=[None, 30], id=[1, 3]).save("t", mode="upsert")
    assert values(saved) == [(1, None, "x"), (2, 2, "y"), (3, 30, None)]


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])
def test_files_of_which_only_some_have_a_field_warn(grid, tmp_path, ending):
    of(grid, id=[1, 2], a=[1, 2]).distribute("id", chunks=1).save("t")
    of(grid, id=[1], a=[5]).write(tmp_path / f"1.{ending}")
    of(grid, id=[2]).write(tmp_path / f"2.{ending}")
    with pytest.warns(GridBatchWarning, match=f"2.{ending} lacks the field 'a'"):
        assert values(grid.read(tmp_path).save("t", mode="upsert")) == [(1, 5), (2, None)]


@pytest.mark.parametrize(
    ("columns", "mode", "error", "complaint"),
    [
        ({"id": [5, None], "seq": [1, 1]}, "upsert", SchemaError, "'id', which is part of the key"),
        ({"id": [5], "seq": [None]}, Upsert(latest_by="seq"), SchemaError, "part of latest_by"),
        ({"seq": [1]}, "upsert", SchemaError, "no field 'id'"),
        ({"id": [1], "sek": [1]}, "upsert", SchemaError, "Did you mean 'seq'"),
        ({"id": [1], "seq": [0.5]}, "upsert", SchemaError, "upsert into 't'.*0.5 does not fit"),
        ({"id": [1]}, Upsert(delete_when=field("op") == "D"), SchemaError, "no field 'op'"),
        ({"id": [1, 2], "seq": [1, 2]}, Replace(field("seq") == 1), SchemaError, "'seq': 2"),
        ({"id": [1]}, Replace(field("seq") == 1), SchemaError, "'seq': None"),
        ({"id": [1]}, "merge", UsageError, "'upsert'"),
    ],
)
def test_a_bad_batch_changes_nothing(grid, columns, mode, error, complaint):
    of(grid, id=[1, 2], seq=[1, 1]).distribute("id", chunks=2).save("t")
    tables = {"other": of(grid, id=[1]), "t": of(grid, **columns)}
    with pytest.raises(error, match=complaint):
        grid.save(tables, mode={"t": mode}, commit_id="night")
    assert grid.tables() == ["t"] and not grid.has_commit("t", "night")
    assert sorted(values(grid.table("t"))) == [(1, 1), (2, 1)]


def test_several_tables_change_in_one_commit_that_can_be_run_again(grid):
    for name in "ab":
        of(grid, id=[1, 2], n=[0, 0]).distribute("id", chunks=2).save(name)
    tables = {"a": grid.table("a").derive(n=field("n") + 1), "b": of(grid, id=[1])}
    modes = {"a": "upsert", "b": Upsert(delete_when=literal(True))}
    for _ in range(2):
        saved = grid.save(tables, mode=modes, commit_id="night")
        assert (column(saved["a"], "n"), values(saved["b"])) == ([1, 1], [(2, 0)])
    with pytest.warns(GridBatchWarning, match="'a', 'b' took the commit id"):
        grid.save(tables | {"c": of(grid, id=[1])}, mode=modes, commit_id="night")
    assert grid.tables() == ["a", "b", "c"]


def test_an_empty_first_night_fixes_no_fields(grid):
    for mode in (LOGGED, Replace(field("seq") > 0), "append"):
        grid.from_records([]).save("t", mode=mode, new_fields=True)
    assert grid.delete("t", where=field("id") == 1) == grid.update("t", {"id": 1}) == 0
    log(grid, LOG[0]).save("t", mode=LOGGED)
    grid.from_records([]).save("t", mode=LOGGED)
    assert grid.delete("t", keys=grid.from_records([])) == 0
    assert values(grid.table("t")) == [(2, 2, "Rome"), (1, 5, "Bergen")]


def test_a_new_field_that_is_empty_at_first_gets_its_type_later(grid, tmp_path):
    of(grid, id=[1, 2]).save("t")
    (tmp_path / "night.csv").write_text("id,tier\n2,5\n")
    for night in (of(grid, id=[1], tier=[None]), grid.read(tmp_path / "night.csv")):
        night.save("t", mode=Upsert("id"), new_fields=True)
    assert values(grid.table("t")) == [(1, None), (2, 5)]


def test_new_fields_are_added_by_an_append_and_by_a_replace(grid):
    of(grid, day=[1, 2]).save("t")
    of(grid, day=[3], a=["x"]).save("t", mode="append", new_fields=True)
    saved = of(grid, b=[True], day=[1]).save("t", mode=Replace(field("day") == 1), new_fields=True)
    assert values(saved) == [(2, None, None), (3, "x", None), (1, None, True)]


@pytest.mark.parametrize(
    ("key", "wider"),
    [
        (pa.scalar(100, pa.int8()), pa.decimal128(12, 2)),
        (pa.scalar(Decimal("1.50"), pa.decimal128(5, 2)), pa.decimal128(30, 4)),
        (pa.scalar(datetime.datetime(2020, 1, 1), pa.timestamp("s")), pa.timestamp("us")),
    ],
    ids=str,
)
def test_a_marker_outlasts_a_rename_and_a_widening_of_its_fields(grid, key, wider):
    deletion = of(grid, id=pa.repeat(key, 1), seq=pa.array([5], pa.int8()), op=["D"])
    deletion.distribute("id", chunks=3).save("t", mode=LOGGED)
    grid.alter("t", rename={"id": "key", "seq": "at"}, types={"key": wider, "at": "int64"})
    grid.compact("t")
    for at, expected in ((4, 0), (5, 1)):
        late = of(grid, key=pa.repeat(key, 1), at=[at])
        assert late.save("t", mode=Upsert(latest_by="at")).count() == expected


def test_markers_are_taken_in_by_an_upsert_that_adds_a_field(grid):
    log(grid, [(1, 5, "D", None)]).save("t", mode=LOGGED)
    log(grid, [(2, 5, "D", None)]).derive(tier=1).save("t", mode=LOGGED, new_fields=True)
    late = log(grid, [(key, 4, "I", "Oslo") for key in (1, 2, 3)]).save("t", mode=LOGGED)
    assert values(late) == [(3, 4, "Oslo", None)]


def test_markers_stay_in_few_files(grid):
    for key in range(9):
        log(grid, [(key, 5, "D", None)]).distribute("id", chunks=1).save("t", mode=LOGGED)
    (chunk,) = grid.snapshot("t")._node.table.chunks
    assert len(chunk.markers) <= 3
    assert log(grid, [(key, 4, "I", "") for key in range(10)]).save("t", mode=LOGGED).count() == 1


def test_copies_made_by_a_partition_function_are_all_replaced(grid):
    first = of(grid, id=[1, 2], code=["a", "b"], n=[0, 0])
    first.distribute("id", chunks=2, partition=lambda key: [0, 1]).save("t")
    of(grid, id=[1], n=[1]).save("t", mode="upsert")
    saved = of(grid, code=["b"], n=[2]).save("t", mode=Upsert("code"))
    assert values(saved) == [(1, "a", 1), (2, "b", 2)] * 2
    with pytest.raises(UsageError, match="copies"):
        grid.update("t", {"id": 3})
