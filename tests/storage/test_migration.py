import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import gridbatch
from gridbatch import field
from gridbatch.storage.namenode.catalog_file import CatalogFile
from gridbatch.storage.namenode.rows import VersionRow
from tests.changes.support import values
from tests.storage.release_changes import LOGGED, log
from tests.storage.support import contents
from tests.storage.test_releases import RELEASES

# Each child is killed just before one more statement than the last, and so until one gets through.
KILLER = """
import itertools, os, shutil, signal, sqlite3, sys
from pathlib import Path
from gridbatch.storage.namenode.catalog_file import CatalogFile

connect = sqlite3.connect
for number in itertools.count():
    path = Path(shutil.copytree(sys.argv[1], f"{sys.argv[2]}/{number}"), "catalog.sqlite3")
    if not os.fork():
        statements = itertools.count()

        def doomed(path):
            database = connect(path)
            database.set_trace_callback(
                lambda _: next(statements) == number and os.kill(os.getpid(), signal.SIGKILL)
            )
            return database

        sqlite3.connect = doomed
        CatalogFile(path)
        os.kill(os.getpid(), signal.SIGTERM)
    if os.WTERMSIG(os.wait()[1]) == signal.SIGTERM:
        break
"""


def test_the_catalogs_migration_survives_a_kill_at_any_statement(tmp_path):
    subprocess.run(
        [sys.executable, "-c", KILLER, RELEASES / "0.1.0/namenode", tmp_path], check=True
    )
    formats_left = set()
    for path in tmp_path.glob("*/catalog.sqlite3"):
        with closing(sqlite3.connect(path)) as database:
            formats_left.add(*database.execute("PRAGMA user_version").fetchone())
        with closing(CatalogFile(path)) as catalog:
            versions = [row for row in catalog.load().put if isinstance(row, VersionRow)]
        assert sorted((row.version, row.num_records) for row in versions) == [
            (1, 3),
            (1, 3),
            (2, 16),
        ]
    assert formats_left == {1, 2}


def test_the_first_releases_tables_take_changes_without_a_rewrite(tmp_path):
    data_dir = shutil.copytree(RELEASES / "0.1.0", tmp_path / "data")
    before = contents(data_dir.glob("worker-0/segments/*"))
    with gridbatch.sync.connect(data_dir=data_dir, debug=True) as grid:
        assert grid.has_commit("indexed", "day 1")
        grid.alter("indexed", keep="1d", rename={"day": "night"})
        change = grid.from_records([{"barcode": "003", "night": 9}])
        assert change.save("indexed", mode="upsert").count() == 15
        assert sorted(values(grid.changes("indexed", 2))) == [
            ("003", 1, "removed"),
            ("003", 2, "removed"),
            ("003", 9, "added"),
        ]
        assert [each.operation for each in grid.history("indexed")] == [
            "migrate",
            "alter",
            "upsert",
        ]
        assert grid.update("plain", {"price": 2}, where=field("id") == 1) == 1
        grid.revert({"indexed": 2})
        assert grid.has_commit("indexed", "day 1") and grid.table("indexed").count() == 16
        assert contents(before) == before


@pytest.mark.parametrize("folder", sorted(RELEASES.glob("*/changed")), ids=lambda p: p.parent.name)
def test_a_releases_changed_table_keeps_its_history_and_markers(folder, tmp_path):
    data_dir = shutil.copytree(folder, tmp_path / "data")
    with gridbatch.sync.connect(data_dir=data_dir, debug=True) as grid:
        assert [each.num_records for each in grid.history("people")] == [40, 39, 39, 38, 39]
        assert [grid.has_commit("people", each) for each in ("kept", "freed")] == [True, False]
        assert sorted(values(grid.changes("people", 1, 2))) == [
            (0, 1, "Oslo", "removed"),
            (1, 1, "Oslo", "removed"),
            (1, 5, "Rome", "added"),
        ]
        late = log(grid, (0, 4, False), (1, 6, False)).save("people", mode=LOGGED)
        assert values(late.sort("id").limit(2)) == [(1, 6, "Rome", None), (2, 1, "Oslo", None)]
