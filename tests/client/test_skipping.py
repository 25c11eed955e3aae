"""Jobs leave out what cannot match, and give the same records for it."""

import datetime

import pyarrow as pa
import pytest

from gridbatch import field

NUM_FACTS = 60_000
START = datetime.date(2024, 1, 1)
SKIPS = "the scan skips"


def fact(n):
    day = START + datetime.timedelta(n // 1000)
    return {"id": n, "day": day, "code": None if n % 7 == 0 else f"c{n % 20_011}"}


FACTS = list(map(fact, range(NUM_FACTS)))


@pytest.fixture(scope="module")
def tables(embedded_grid):
    facts = embedded_grid.from_arrow(pa.Table.from_pylist(FACTS))
    return facts.cache(), facts.distribute("id", chunks=4).cache()


def ids(table):
    return sorted(table.collect()["id"].to_pylist())


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("id", pa.array([5, None, 5, 31_000, -1], pa.int32())),
        ("id", pa.array([2**64 - 1, 3], pa.uint64())),
        ("id", pa.array(range(20_000, 23_000))),
        ("id", pa.array([None], pa.int64())),
        ("code", pa.array(["c15", None, "c14"])),
        ("day", pa.array([START + datetime.timedelta(3)])),
    ],
    ids=["few", "unsigned", "many", "null", "text", "date"],
)
def test_a_small_side_narrows_the_scan_of_a_large_one(
    embedded_grid, tables, is_indexed, key, values
):
    large, small = tables[is_indexed], embedded_grid.from_arrow(pa.table({key: values}))
    wanted = set(values.drop_null().to_pylist())
    matched = large.join(small, on=key, how="semi")
    assert ids(matched) == [each["id"] for each in FACTS if each[key] in wanted]
    assert SKIPS in matched.explain()


@pytest.mark.parametrize(("how", "count"), [("left", NUM_FACTS), ("anti", NUM_FACTS - 1)])
def test_a_side_that_keeps_its_unmatched_records_is_read_whole(embedded_grid, tables, how, count):
    assert (
        tables[0].join(embedded_grid.from_records([{"id": 9}]), on="id", how=how).count() == count
    )


def test_keys_reach_a_scan_through_renames_and_joins_but_not_through_a_limit(embedded_grid, tables):
    days = embedded_grid.from_records([{"on": START + datetime.timedelta(n)} for n in (1, 2)])
    keys = embedded_grid.from_records([{"n": n} for n in (7, 1500, 2500, 3500)])
    renamed = tables[0].rename({"id": "n", "day": "on"})
    assert renamed.join(days, on="on").join(keys, on="n").aggregate(
        {"total": ("n", "sum")}
    ).collect().to_pylist() == [{"total": 4000}]
    assert renamed.limit(2000).join(keys, on="n").count() == 2


def test_a_table_joined_with_itself_is_narrowed_on_one_side_only(embedded_grid, tables):
    indexed = tables[1]
    pairs = indexed.join(indexed.derive(other=field("day")), on="id")
    day = embedded_grid.from_records([{"other": START}])
    assert pairs.join(day, on="other").count() == 1000


@pytest.mark.parametrize(
    "where", [field("id") == 77, field("id").isin([77]) & (field("day") >= START)]
)
def test_a_lookup_by_index_reads_one_chunk(tables, where):
    found = tables[1].filter(where)
    assert found.collect().to_pylist() == [FACTS[77]] and "only chunk" in found.explain()


def test_a_filter_of_users_files_gives_the_records_of_the_folders_that_match(
    embedded_grid, tmp_path
):
    for year in (2023, 2024):
        rows = [{"id": year + n, "kind": "ab"[n % 2]} for n in range(100)]
        (folder := tmp_path / f"year={year}").mkdir()
        embedded_grid.from_records(rows).write(folder / "part.parquet")
    recent = embedded_grid.read(tmp_path).filter((field("year") == 2024) & (field("kind") == "a"))
    assert ids(recent) == list(range(2024, 2124, 2))


def test_the_last_day_of_the_calendar_is_planned_for_as_any_other(embedded_grid):
    rows = [{"day": day, "n": 1} for day in [START, datetime.date.max] * 3]
    days = embedded_grid.from_records(rows).cache()
    late = days.filter(field("day") > START).aggregate({"total": ("n", "sum")}, by="day")
    assert late.join(days, on="day").count() == 3


def test_both_ends_of_a_range_count_in_telling_which_side_is_small(tables):
    middle = tables[1].filter(field("id").between(30_000, 30_099)).select("code")
    pairs = middle.join(tables[0], on="code").aggregate({"n": "count"})
    codes = {each["code"] for each in FACTS[30_000:30_100]} - {None}
    assert pairs.collect()["n"].to_pylist() == [sum(each["code"] in codes for each in FACTS)]
    assert SKIPS in pairs.explain()
