"""What the planner may conclude from a layout, and what it must not."""

import pyarrow as pa
import pytest

import gridbatch
from gridbatch import field
from tests.client.support import bag, column, in_chunks, numbers, rows


def test_keys_of_different_widths_share_a_layout(grid):
    for name, kind in {"narrow": pa.int32(), "wide": pa.int64()}.items():
        grid.from_arrow(pa.table({"id": pa.array(range(500), kind)})).distribute("id").save(name)
    assert grid.table("narrow").join(grid.table("wide")).count() == 500
    assert grid.last_job.bytes_shuffled == 0


def test_different_chunk_counts_are_not_trusted_to_line_up(grid):
    a, b, c, d = (numbers(grid, 24).distribute("id", chunks=n).cache() for n in (12, 8, 12, 18))
    assert sorted(column(a.join(b).join(c.join(d)), "id")) == list(range(24))


def test_a_function_that_changes_the_key_loses_the_index(grid):
    table = numbers(grid, 50).distribute("id").cache()
    shifted = table.map(lambda x: {"id": x.id + 1})
    assert sorted(column(shifted.join(table, on="id"), "id")) == list(range(1, 50))
    assert shifted.cache().describe().index == []
    assert table.derive(id=field("id") + 1).cache().describe().index == []


def test_keeps_index_is_checked(grid):
    table = numbers(grid, 50).distribute("id").cache()
    kept = table.map(lambda x: {**x, "twice": 2 * x.id}, keeps_index=True)
    assert kept.join(table).count() == 50
    assert grid.last_job.bytes_shuffled == 0
    with pytest.raises(gridbatch.JobError, match="keeps_index"):
        table.map(lambda x: {"id": x.id + 1}, keeps_index=True).count()
    with pytest.raises(gridbatch.UsageError, match="needs an indexed input"):
        numbers(grid, 5).map(dict, keeps_index=True).count()


def test_an_outer_batch_join_can_keep_the_index(grid):
    left, right = (numbers(grid, n).distribute("id", chunks=2).cache() for n in (40, 40))
    joined = left.join(
        right.filter(field("id") % 2 == 0), lambda a, b: a, how="left", batch=True, keeps_index=True
    )
    assert rows(joined) == rows(left)


def test_an_append_keeps_the_layout_and_the_order(grid):
    grid.from_records([{"id": 1, "at": 0}, {"id": 3, "at": 0}]).distribute("id", chunks=1).save("t")
    table = grid.from_records({"id": n, "at": 1} for n in (4, 3, 2)).save("t", mode="append")
    assert [(r["id"], r["at"]) for r in rows(table)] == [(1, 0), (2, 1), (3, 0), (3, 1), (4, 1)]
    others = numbers(grid, 5).distribute("id", like=table).cache()
    assert table.join(others).count() == 5
    assert grid.last_job.bytes_shuffled == 0


@pytest.mark.parametrize("num_chunks", [127, 128, 129, 256, 257])
def test_no_record_is_lost_to_a_chunk_number_overflow(grid, num_chunks):
    keys = [f"key {n}" for n in range(2000)]
    table = grid.from_arrow(pa.table({"k": keys})).distribute("k", chunks=num_chunks)
    assert sorted(column(table, "k")) == sorted(keys)


def test_only_the_unpartitioned_side_moves(grid):
    wide = grid.from_records({"id": n, "text": f"{n:0100}"} for n in range(5000))
    stored = wide.distribute("id").cache()
    whole_bytes = grid.last_job.bytes_shuffled
    assert stored.join(numbers(grid, 5000), on="id", how="full").collect().num_rows == 5000
    assert 0 < grid.last_job.bytes_shuffled < whole_bytes / 4


def test_a_broadcast_join_keeps_the_large_sides_index_and_order(grid):
    scans = grid.from_records({"id": n, "site": n % 3} for n in range(300)).distribute("id").cache()
    joined = scans.join(grid.from_records({"site": n, "name": str(n)} for n in range(3)), on="site")
    assert "broadcast" in joined.explain()
    assert column(joined, "id") == column(scans, "id")
    assert joined.cache().describe().index == ["id"]


def test_a_join_on_more_than_the_index_moves_nothing(grid):
    records = [{"id": n % 20, "day": n % 7} for n in range(140)]
    left = grid.from_records(records).distribute("id").cache()
    right = grid.from_records(records).rename({"id": "ref"}).distribute("ref").cache()
    assert left.join(right, on=["day", "id"], right_on=["day", "ref"]).count() == 140
    assert grid.last_job.bytes_shuffled == 0


def test_like_shares_a_partition_function_and_an_equal_function_does_not(grid):
    first = numbers(grid, 30).distribute("id", chunks=3, partition=lambda k: k % 3).save("first")
    alike = numbers(grid, 30).distribute("id", like=grid.table("first")).cache()
    unlike = numbers(grid, 30).distribute("id", chunks=3, partition=lambda k: k // 10).cache()
    assert first.join(alike).count() == 30
    assert grid.last_job.bytes_shuffled == 0
    assert first.join(unlike).count() == 30
    assert grid.last_job.bytes_shuffled > 0


def test_copies_are_real_records_that_only_a_local_join_uses_in_place(grid):
    everywhere = numbers(grid, 4).distribute("id", chunks=2, partition=lambda k: [0, 1]).save("t")
    halves = in_chunks(grid, [[0, 1], [2, 3]]).cache()
    assert halves.join(everywhere, local=True).count() == 4
    assert grid.last_job.bytes_shuffled == 0
    assert halves.join(everywhere).count() == 8
    assert column(everywhere.aggregate({"n": "count"}, by="id"), "n") == [2] * 4
    with pytest.raises(gridbatch.UsageError, match="2 and 16"):
        halves.join(numbers(grid, 4).distribute("id"), local=True).count()


def test_a_nightly_append_that_distributes_again_copies_once(grid):
    for _ in range(2):
        night = numbers(grid, 4).distribute("id", chunks=2, partition=lambda k: [0, 1])
        table = night.save("t", mode="append")
    assert table.describe().chunk_records == [8, 8]


def test_copies_made_by_an_append_end_the_trust_in_a_layout(grid):
    def partition(key):
        return [0, 1] if key == 9 else key % 2

    numbers(grid, 4).distribute("id", chunks=2, partition=partition).save("t")
    table = grid.from_records([{"id": 9}]).save("t", mode="append")
    assert rows(table.duplicates("id")) == [{"id": 9}] * 2


@pytest.mark.parametrize("wanted", [7, 7.0])
def test_an_equality_filter_on_the_index_finds_its_records(grid, wanted):
    table = numbers(grid, 100).distribute("id").cache().filter(field("id") == wanted)
    assert rows(table) == [{"id": 7}]
    assert "only chunk" in table.explain()


def test_explain_says_what_moves_and_why(grid):
    stored = numbers(grid, 10).distribute("id").save("t")
    assert "No data moves" in stored.join(stored).explain()
    text = stored.derive(odd=field("id") % 2).group("odd", lambda key, records: None).explain()
    assert "MOVES DATA: shuffle by odd into 16 chunks, because group needs" in text


def test_only_the_fields_that_are_needed_move(grid):
    table = grid.from_records({"id": n, "text": f"{n:0500}"} for n in range(2000)).distribute("id")
    table.collect()
    whole_bytes = grid.last_job.bytes_shuffled
    assert bag(rows(table.select("id"))) == bag({"id": n} for n in range(2000))
    assert grid.last_job.bytes_shuffled < whole_bytes / 10
