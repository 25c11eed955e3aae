import contextlib
import sqlite3
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from gridbatch import ExportError, InputError, SchemaError, UsageError
from gridbatch.connectors.databases import sqlite
from gridbatch.connectors.databases.address import Address, split_fragment
from gridbatch.connectors.databases.reading import DatabaseInput
from gridbatch.connectors.databases.writing import DatabaseOutput
from tests.connectors.support import read, write


@pytest.fixture
def db(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a b?.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, n NUMERIC CHECK (n < 99))")
        db.execute("INSERT INTO t VALUES (1, 'Ann', 5), (2, 'Bo', 6)")
        yield db


@pytest.fixture
def uri(db, tmp_path):
    return f"sqlite:///{tmp_path}/a b?.db"


def stored(db, table="t"):
    return db.execute(f"SELECT * FROM {table} ORDER BY 1").fetchall()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("(NULL), (NULL), ('a')", [None, None, "a"]),
        ("(1), (2), (1.5)", [1.0, 2.0, 1.5]),
        ("(1), (0.1 + 0.2), ('007')", ["1", "0.30000000000000004", "007"]),
        ("(1.5), (9007199254740993)", ["1.5", "9007199254740993"]),
        ("(1), (NULL), (9007199254740993)", [1, None, 9007199254740993]),
        ("('a'), (x'ff'), (x'')", [b"a", b"\xff", b""]),
        ("(NULL)", [None]),
    ],
)
def test_a_late_value_of_another_type_widens_the_field(uri, monkeypatch, values, expected):
    monkeypatch.setattr(sqlite, "BATCH_BYTES", 1)
    assert repr(read(DatabaseInput(uri, f"VALUES {values}"))[0].to_pylist()) == repr(expected)


def test_values_are_bound_and_order_is_kept(uri):
    query = "SELECT name FROM t WHERE name <> ? ORDER BY id DESC; "
    assert read(DatabaseInput(uri, query, ["' OR 1 --"]))["name"].to_pylist() == ["Bo", "Ann"]
    named = DatabaseInput(uri, "SELECT id FROM t WHERE name = :who -- a remark", {":who": "Bo"})
    assert read(named).to_pylist() == [{"id": 2}]
    assert read(f"{uri}#t").num_rows == 2
    assert read(f"{uri}#select id, name from t where 0").column_names == ["id", "name"]


def test_reading_changes_nothing(uri, db, tmp_path):
    with pytest.raises(InputError, match="syntax error"):
        read(DatabaseInput(uri, "DELETE FROM t RETURNING id"))
    with pytest.raises(InputError, match="there is no file"):
        read(f"sqlite:///{tmp_path}/typo.db#t")
    assert len(stored(db)) == 2
    assert not (tmp_path / "typo.db").exists()


def test_a_new_table_has_odd_names_and_exact_values(uri, db):
    name = 'x"; DROP TABLE t; --'
    table = pa.table(
        {name: [1], "price": [Decimal("1.50")], "day": [date(2024, 1, 31)], "{0}": [[1, None]]}
    )
    write(DatabaseOutput(uri, name, "create", None), table)
    assert stored(db, '"x""; DROP TABLE t; --"') == [(1, "1.50", "2024-01-31", "[1,null]")]
    assert read(f"{uri}#{name}").column_names == table.column_names
    with pytest.raises(ExportError, match="already exists"):
        write(DatabaseOutput(uri, "T", "create", None), table)


def test_append_replace_and_upsert(uri, db):
    db.execute("CREATE INDEX by_name ON t (name)")
    write(DatabaseOutput(uri, "t", "append", None), pa.table({"name": ["Cy"]}))
    changes = pa.table({"n": [7, 8, 9], "id": [1, 4, 1]})
    write(DatabaseOutput(uri, "t", "upsert", ()), changes)
    assert stored(db) == [(1, "Ann", 9), (2, "Bo", 6), (3, "Cy", None), (4, None, 8)]
    write(DatabaseOutput(uri, "t", "replace", None), changes[:2])
    assert stored(db) == [(1, None, 7), (4, None, 8)]
    assert db.execute("SELECT name FROM pragma_index_list('t')").fetchall() == [("by_name",)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"n": [1, 100]}, "CHECK constraint"),
        ({"n": ["007"]}, "'007' does not fit NUMERIC"),
        ({"n": [Decimal("1.234567890123456789")]}, "does not fit NUMERIC"),
        ({"n": [float("nan")]}, "NaN"),
        ({"nmae": ["Cy"]}, "Did you mean 'name'"),
    ],
)
def test_promise_4_a_failed_replace_leaves_the_table(uri, db, columns, message):
    with pytest.raises((ExportError, SchemaError), match=message):
        write(DatabaseOutput(uri, "t", "replace", None), pa.table(columns))
    assert stored(db) == [(1, "Ann", 5), (2, "Bo", 6)]


def test_jobs_read_afresh_and_leave_no_copy(grid, uri, db):
    people = grid.read_database(uri, "SELECT id + 10 AS id, name FROM t")
    assert "reads sqlite:///" in people.explain()
    assert "name" in people._repr_html_()
    assert people.schema() == pa.schema({"id": pa.int64(), "name": pa.string()})
    people.write_database(uri, "t", mode="append")
    assert people.count() == 4
    assert not list(grid._session.scratch_dir.glob("job-*"))


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("postgres://ann:s%40cret@db:5432/shop?sslmode=require", "ann@db:5432/shop"),
        ("postgresql+psycopg://db/shop?user=a@b&password=s%40cret", "db/shop"),
        ("postgresql://:s%40cret@[::1]:1,b:2/", "[::1]:1,b:2/"),
    ],
)
def test_an_address_shows_no_password(uri, shown):
    address = Address.of(uri)
    assert address.shown == f"postgresql://{shown}"
    assert "cret" not in repr(address) + address.scrubbed('bad "s@cret" in s%40cret')
    assert split_fragment("postgres://a:x#y@b/c#select d #> e") == (
        *("postgres://a:x#y@b/c", "select d #> e"),
    )


@pytest.mark.parametrize("password", ["s@cret", "s/cret", "s%zcret"])
def test_a_password_that_would_be_misread_is_refused_unseen(password):
    with pytest.raises(UsageError, match="write @ as %40") as raised:
        Address.of(f"postgresql://ann:{password}@127.0.0.1/shop")
    assert "cret" not in str(raised.value)
