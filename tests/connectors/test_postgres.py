"""Against a PostgreSQL server that the tests start on loopback."""

import asyncio
import json
import subprocess
import sys
import traceback
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi
from deltalake import DeltaTable

import gridbatch
from bench.postgres_server import PASSWORD, find_programs, postgres_server
from gridbatch import ExportError, GridBatchError, InputError, SchemaError
from gridbatch.connectors.databases import postgres_reading
from gridbatch.connectors.databases.reading import DatabaseInput
from gridbatch.connectors.databases.writing import DatabaseOutput
from gridbatch.formats.export.rendering import as_json
from tests.connectors.support import read, write
from tests.formats.samples import EVERY_TYPE

pytestmark = pytest.mark.slow
KEY = uuid.UUID(int=7)


@pytest.fixture(scope="module")
def uri():
    if (programs := find_programs()) is None:
        pytest.skip("This needs PostgreSQL's server, from Debian or conda-forge.")
    with postgres_server(programs) as uri:
        yield uri


@pytest.fixture
def sql(uri):
    with dbapi.connect(uri, autocommit=True) as connection:

        def run(statements):
            with connection.cursor() as cursor:
                if not statements.startswith("SELECT"):
                    return cursor.executescript(statements)
                return cursor.execute(statements).fetchall()

        run("DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TYPE mood AS ENUM ('ok')")
        yield run


def output(uri, mode, on=None, table="t"):
    return DatabaseOutput(uri, table, mode, on)


VALUES = [
    ("1.5::numeric(9,2)", pa.decimal128(9, 2), Decimal("1.50")),
    ("-1e30::numeric", pa.decimal128(38, 0), Decimal("-1e30")),
    ("1e60 + 0.001", pa.decimal256(76, 3), Decimal(f"1{'0' * 60}.001")),
    ("1200::numeric(2,-2)", pa.decimal128(38, 0), Decimal(1200)),
    ("12.3::money", pa.decimal128(38, 2), Decimal("12.30")),
    (
        "'2024-01-01 01:00+01'::timestamptz",
        pa.timestamp("us", "UTC"),
        datetime(2024, 1, 1, tzinfo=UTC),
    ),
    ("'9999-12-31'::date", pa.date32(), date.max),
    ("'-2 days 1 us'::interval", pa.duration("us"), timedelta(-2, 0, 1)),
    ("'10:30'::time", pa.time64("us"), time(10, 30)),
    (f"'{KEY}'::uuid", pa.uuid(), KEY),
    ("""'{"a": 1.10}'::jsonb""", pa.json_(), '{"a": 1.10}'),
    ("""'[ 1 ]'::json""", pa.json_(), "[ 1 ]"),
    ("ARRAY['a', NULL, '']", pa.list_(pa.string()), ["a", None, ""]),
    ("ARRAY[1.5, NULL, 10]", pa.list_(pa.decimal128(38, 1)), [Decimal("1.5"), None, 10]),
    (f"ARRAY['{KEY}'::uuid]", pa.list_(pa.uuid()), [KEY]),
    ("'ok'::mood", pa.string(), "ok"),
    ("'10.0.0.1/8'::inet", pa.string(), "10.0.0.1/8"),
    ("ARRAY['10.0.0.1/8'::inet]", pa.list_(pa.string()), ["10.0.0.1/8"]),
    ("int4range(1, 3)", pa.string(), "[1,3)"),
    ("4000000000::oid", pa.int64(), 4_000_000_000),
    ("'\\x00ff'::bytea", pa.binary(), b"\0\xff"),
]


@pytest.mark.parametrize("params", [None, [True]])
def test_values_are_read_and_written_back_unchanged(uri, sql, params):
    values = ", ".join(f"{text} AS c{n}" for n, (text, _, _) in enumerate(VALUES))
    sql(f"CREATE TABLE t AS SELECT {values}; INSERT INTO t DEFAULT VALUES")
    table = read(
        DatabaseInput(uri, "TABLE t" if not params else "SELECT * FROM t WHERE $1", params)
    )
    assert table.schema.types == [kind for _, kind, _ in VALUES]
    assert [column.to_pylist() for column in table.columns] == [[v, None] for _, _, v in VALUES]
    write(output(uri, "replace"), table)
    assert read(f"{uri}#t") == table
    write(output(uri, "create", table="public.copy"), table)
    assert read(f"{uri}#public.copy").to_pylist() == table.to_pylist()


def test_a_table_of_every_type_can_be_created(uri, sql):
    exact = [c for c in EVERY_TYPE.columns if getattr(c.type, "unit", "") != "ns"]
    write(output(uri, "create"), pa.table({f"c{n}": column for n, column in enumerate(exact)}))
    for given, back in zip(exact, read(f"{uri}#t").columns, strict=True):
        if back.type == pa.json_():
            given = as_json(given.combine_chunks())
            given, back = ([v and json.loads(v) for v in c.to_pylist()] for c in (given, back))
            assert back == given
        else:
            assert back.to_pylist() == given.to_pylist()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("'NaN'::numeric(5,2)", "NaN"),
        ("'Infinity'::numeric", "infinity"),
        ("1e80", "over 76 digits"),
        ("'infinity'::timestamptz", "infinite time"),
        ("ARRAY['-infinity'::date]", "infinite time"),
        ("'1 month'::interval", "months"),
        ("ARRAY[[1, 2], [3, 4]]", "several dimensions"),
    ],
)
def test_a_value_that_no_field_holds_is_refused_with_a_remedy(uri, value, message):
    with pytest.raises(SchemaError, match=f"'x' holds .*{message}.*x::text"):
        read(DatabaseInput(uri, f"SELECT {value} AS x"))


@pytest.mark.parametrize("params", [None, ["'; --"]])
def test_rows_stream_in_order_and_a_late_scale_widens(uri, monkeypatch, params):
    monkeypatch.setattr(postgres_reading, "BATCH_BYTES", 1000)
    sizes, convert = [], postgres_reading._converted
    monkeypatch.setattr(
        postgres_reading, "_converted", lambda c, *rest: sizes.append(len(c)) or convert(c, *rest)
    )
    query = f"""SELECT n, CASE n WHEN 1 THEN 0.125 ELSE n END AS x FROM generate_series(1, 500) n
        WHERE n::text <> {"$1" if params else "''"} ORDER BY n DESC -- the last is odd"""
    table = read(DatabaseInput(uri, query, params))
    assert table["x"].to_pylist() == [*range(500, 1, -1), Decimal("0.125")]
    assert max(sizes) < 200


def test_a_query_cannot_write_and_a_late_error_is_not_an_end(uri, sql):
    sql("CREATE SEQUENCE s")
    with pytest.raises(InputError, match="read-only"):
        read(DatabaseInput(uri, "SELECT nextval('s')"))
    with pytest.raises(InputError, match="division by zero"):
        read(DatabaseInput(uri, "SELECT 1 / (400000 - n) FROM generate_series(1, 400000) n"))


def test_replace_keeps_views_grants_and_indexes(uri, sql):
    sql("""CREATE TABLE t (id int PRIMARY KEY, mood mood, doc jsonb, note text DEFAULT 'none');
        CREATE VIEW v AS SELECT * FROM t; GRANT SELECT ON t TO PUBLIC;
        INSERT INTO t VALUES (1)""")
    write(output(uri, "replace"), pa.table({"mood": ["ok"], "id": [2], "doc": [{"a": [1]}]}))
    assert sql("SELECT id, mood::text, doc::text, note FROM v") == [(2, "ok", '{"a": [1]}', "none")]
    facts = "relhasindex, has_table_privilege('public', 't', 'SELECT')"
    assert sql(f"SELECT {facts} FROM pg_class WHERE relname = 't'") == [(True, True)]
    sql("CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (2)")
    with pytest.raises(ExportError, match="would also change child"):
        write(output(uri, "replace"), pa.table({"id": [2]}))


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("int CHECK (x > 0)", 0, "check constraint"),
        ("int", 2**40, "out of range"),
        ("int", 1.5, "'1.5' does not fit integer"),
        ("numeric(5,2)", Decimal("1.005"), "does not fit numeric"),
        ("numeric(5,2)", "1.005", "does not fit numeric"),
        ("varchar(3)", "long", "does not fit character varying"),
        ("short", "long", "does not fit character varying"),
        ("timestamp(0)", datetime(2024, 1, 1, microsecond=5), "does not fit timestamp"),
        ("timestamptz", datetime(2024, 1, 1), "time zone has no say"),
        ("mood", "sad", "invalid input value"),
    ],
)
def test_promise_4_a_misfit_leaves_the_table_as_it_was(uri, sql, kind, value, message):
    sql(
        f"CREATE DOMAIN short AS varchar(3); CREATE TABLE t (x {kind}); INSERT INTO t VALUES (NULL)"
    )
    with pytest.raises((SchemaError, ExportError), match=message):
        write(output(uri, "replace"), pa.table({"x": [value]}))
    assert sql("SELECT count(*), count(x) FROM t") == [(1, 0)]


def test_a_failed_create_leaves_no_table(uri, sql):
    with pytest.raises(ExportError, match="result was lost"):
        write(output(uri, "create"), pa.table({"x": [1]}), fails_after=True)
    with pytest.raises(SchemaError, match="63 bytes"):
        write(output(uri, "create"), pa.table({"x" * 64: [1]}))
    assert sql("SELECT to_regclass('t')::text") == [(None,)]


def test_an_upsert_needs_no_index_and_quotes_its_names(uri, sql):
    odd = 'A "b"; {0} $1'
    write(output(uri, "create", table=[odd]), pa.table({odd: [1, 2], "a": ["x", "y"], "b": [1, 2]}))
    write(output(uri, "upsert", [odd], [odd]), pa.table({"b": [7, 8, None], odd: [1, 3, 1]}))
    assert sql('SELECT * FROM "A ""b""; {0} $1" ORDER BY 1') == [
        *((1, "x", None), (2, "y", 2), (3, None, 8))
    ]
    with pytest.raises(SchemaError, match="has a null"):
        write(output(uri, "upsert", ["b"], [odd]), pa.table({"b": [None, 1]}))


def test_the_password_shows_nowhere(uri, sql, tmp_path):
    with gridbatch.sync.connect(data_dir=tmp_path, slots=1) as grid:
        table = grid.read_database(uri, "SELECT 1.5 AS x")
        table.write_database(uri, "t")
        shown = [table.explain(), table._repr_html_(), repr(table._node), repr(grid.last_job)]
        wrong = uri.replace(PASSWORD, f"{PASSWORD}-not")
        for mistake in (
            lambda: grid.read_database(wrong, "SELECT 1").count(),
            lambda: grid.read_database(uri, "SELEC").count(),
            lambda: grid.read(uri),
            lambda: grid.read([uri, uri]).count(),
            lambda: table.write_database(uri, "t"),
            lambda: table.write(uri),
        ):
            with pytest.raises(GridBatchError) as raised:
                mistake()
            shown += traceback.format_exception(raised.value)
    assert PASSWORD not in "".join(shown)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in path.read_bytes() for path in files)


async def test_cancelling_an_action_cancels_its_query(uri, sql, tmp_path):
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    async with gridbatch.connect(data_dir=tmp_path, slots=1) as grid:
        action = asyncio.create_task(grid.read_database(uri, "SELECT pg_sleep(1000)").count())
        while sql(waiting) == [(0,)]:
            assert not action.done()
            await asyncio.sleep(0.01)
        action.cancel()
    assert sql(waiting) == [(0,)]


def test_the_example_reconciles_a_table_with_a_spreadsheet(uri, sql, tmp_path):
    sql("""CREATE TABLE invoices (invoice text, amount numeric(9,2), due date);
        INSERT INTO invoices VALUES
        ('0042', 19.99, '2026-03-01'), ('0043', 5.10, '2026-03-02'), ('0044', 7, NULL)""")
    book = openpyxl.Workbook()
    for row in (
        ["Statement of March"],
        [],
        ["invoice", "amount", "due"],
        ["0042", 19.99, date(2026, 3, 1)],
        ["0043", 5.01, date(2026, 3, 2)],
        ["0045", 1, date(2026, 3, 9)],
    ):
        book.active.append(row)
    book.save(tmp_path / "statement.xlsx")
    example = Path(__file__).parents[2] / "examples" / "reconcile.py"
    command = [sys.executable, example, uri, "statement.xlsx", "differences"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "_change,invoices\nadded,1\nchanged,1\nremoved,1\n")
    found = pa.table(DeltaTable(tmp_path / "differences").scan()).to_pylist()
    assert sorted((row["invoice"], row["_change"], row["_fields"]) for row in found) == [
        *(("0043", "changed", ["amount"]), ("0044", "removed", []), ("0045", "added", []))
    ]


def test_a_password_can_come_from_the_environment(uri, grid, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    query = f"FROM '{uri.replace(f':{PASSWORD}', '')}#SELECT 2.50 AS x'"
    assert grid.sql(query).first().x == Decimal("2.50")
