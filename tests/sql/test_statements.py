from decimal import Decimal

import pyarrow as pa
import pytest

from gridbatch import SchemaError, TableExistsError, TableNotFoundError, UsageError

STOCK = "(values (1, 'nut', 5), (2, 'bolt', 0), (3, 'cog', 7)) as given (id, item, n)"
MERGE = """merge into stock s using (values (1, 2), (2, 0), (4, 9), (5, 0)) as got (id, n)
    on s.id = got.id
    when matched and s.n + got.n = 0 then delete
    when matched then update set n = s.n + got.n
    when not matched and got.n > 0 then insert (id, n) values (id, n)"""


def rows(grid, name="stock"):
    return [tuple(r.values()) for r in grid.sql(f"from {name} order by all").collect().to_pylist()]


@pytest.fixture(
    params=[
        pytest.param("", id="plain", marks=pytest.mark.slow),
        pytest.param("with (index = 'ID', chunks = 3)", id="indexed"),
    ]
)
def stock(grid, request):
    assert grid.execute(f"create table stock {request.param} as from {STOCK}") == 3
    return rows(grid)


def test_create_distributes_replaces_and_refuses(grid):
    grid.execute(
        f"create table t with (index = 'item', order_by = 'n', chunks = 2) as from {STOCK}"
    )
    found = grid.table("t").describe()
    assert (found.index, found.order_by, found.num_chunks) == (["item"], ["n"], 2)
    with pytest.raises(TableExistsError):
        grid.execute("create table T as select 1")
    assert grid.execute("create table if not exists t as select 1") == 0
    assert grid.execute("create or replace table t (total) as select sum(n) from t") == 1
    assert grid.table("t").collect().to_pylist() == [{"total": 12}]


def test_insert_converts_as_cast_does(grid):
    grid.execute("create table t (id int, price decimal(5, 2), day date)")
    assert grid.execute("insert into T values (1, 1.005, '2024-02-29'), (2, null, null)") == 2
    assert grid.execute("insert into t (PRICE, id) select ?, 3", [2]) == 1
    assert grid.execute("insert into t by name select 4 as id") == 1
    assert grid.table("t").schema().types == [pa.int32(), pa.decimal128(5, 2), pa.date32()]
    assert [row[:2] for row in rows(grid, "t")] == [
        (1, Decimal("1.01")),
        (2, None),
        (3, 2),
        (4, None),
    ]
    for values, complaint in (("(5, 1)", "2 values for 3 fields"), ("(5, 1000, null)", "1000")):
        with pytest.raises(SchemaError, match=complaint):
            grid.execute(f"insert into t values {values}")
    assert len(rows(grid, "t")) == 4


def test_update_sees_old_records_and_moves_them(grid, stock):
    changed = "update stock set id = id + 10, n = id where n > (select min(n) from stock)"
    assert grid.execute(changed) == 2
    assert rows(grid) == [(2, "bolt", 0), (11, "nut", 1), (13, "cog", 3)]
    assert grid.sql("select item from stock where id = 13").first().item == "cog"
    names = grid.from_records([{"old": 2, "id": 20}, {"old": 99, "id": 1}])
    assert grid.execute("update stock s set id = m.id from m where s.id = old", m=names) == 1
    assert [row[0] for row in rows(grid)] == [11, 13, 20]


def test_delete(grid, stock):
    assert grid.execute("delete from stock using (values (1), (1), (8)) v (k) where k = id") == 1
    assert grid.execute("delete from stock where id not in (select $keep)", {"keep": 3}) == 1
    assert rows(grid) == stock[2:]
    assert grid.execute("delete from stock") == 1
    assert rows(grid) == []


def test_merge_takes_the_first_true_clause_in_one_commit(grid, stock):
    before = grid.table("stock").describe().version
    assert grid.execute(MERGE) == 3
    assert rows(grid) == [(1, "nut", 7), (3, "cog", 7), (4, None, 9)]
    assert grid.table("stock").describe().version == before + 1


def test_merge_can_mirror_a_file(grid, stock, tmp_path):
    (tmp_path / "new.csv").write_text("id,item,n\n3,gear,1\n6,pin,2\n")
    count = grid.execute(
        f"merge into stock using '{tmp_path}/new.csv' using (id) when matched then update"
        " when not matched then insert when not matched by source then delete"
    )
    assert (count, rows(grid)) == (4, [(3, "gear", 1), (6, "pin", 2)])


@pytest.mark.parametrize(
    "statement",
    [
        "merge into stock using twice on id = k when matched then update set n = 1",
        "update stock set n = 1 from twice where id = k",
    ],
)
def test_a_record_that_matches_twice_changes_nothing(grid, stock, statement):
    with pytest.raises(SchemaError, match="matches more than one record"):
        grid.execute(statement, twice=grid.from_records({"k": k} for k in (1, 1, 2)))
    assert rows(grid) == stock


def test_insert_or_replace_is_an_upsert_on_the_index(grid):
    grid.execute(f"create table stock with (index = 'id') as from {STOCK}")
    assert grid.execute("insert or replace into stock values (3, 'gear', 1), (4, 'pin', 2)") == 2
    assert rows(grid)[2:] == [(3, "gear", 1), (4, "pin", 2)]


def test_alter_and_drop(grid):
    grid.execute(f"create table stock as from {STOCK}")
    for action in (
        *("add column size smallint", "alter column SIZE type bigint", "rename column n to count"),
        *("drop column Item", "drop column if exists item", "rename to parts"),
    ):
        assert grid.execute(f"alter table stock {action}") == 0
    assert grid.table("parts").schema() == pa.schema(
        dict.fromkeys(["id", "count", "size"], pa.int64())
    )
    assert (grid.execute("drop table parts"), grid.execute("drop table if exists parts")) == (3, 0)
    for statement in ("drop table parts", "delete from parts", "alter table parts drop column a"):
        with pytest.raises(TableNotFoundError):
            grid.execute(statement)


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("select 1", "use grid.sql"),
        ("create view v as select 1", "CREATE VIEW .* is not supported"),
        ("create temp table v as select 1", "setting other than index"),
        ("create table v (a int primary key)", "CONSTRAINTS is not supported"),
        ("create table 'v.csv' as select 1", "not supported"),
        ("insert into t values (1) on conflict do nothing", "CONFLICT is not supported"),
        ("insert into t values (1) returning a", "RETURNING is not supported"),
        ("delete from t returning a", "RETURNING is not supported"),
        ("update t set a = 1, a = 2", "one field twice"),
        ("alter table t add column b int default 1", "not supported"),
        ("drop table t cascade", "CASCADE is not supported"),
        ("drop table t; drop table t", "one statement at a time"),
        ("begin", "not supported"),
    ],
)
def test_refusals(grid, statement, complaint):
    grid.execute("create table t (a int)")
    with pytest.raises(UsageError, match=complaint):
        grid.execute(statement)
    assert grid.tables() == ["t"]
