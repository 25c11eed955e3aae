"""delete, update and erase."""

import pyarrow as pa
import pytest

import gridbatch
from gridbatch import (
    ConflictError,
    GridBatchWarning,
    JobError,
    SchemaError,
    TableNotFoundError,
    Upsert,
    UsageError,
    field,
)
from tests.changes.support import files_holding, of, values
from tests.client.support import column

SECRET = "Zq7#xK9!mW2$vB5%"


def test_dead_records_are_in_no_count_and_no_condition_sees_them(grid):
    of(grid, id=[1, 2, 3, 4], n=[2, 0, 1, None]).save("t")
    assert grid.delete("t", where=field("n") == 0, commit_id="x") == 1
    assert grid.delete("t", where=field("n") == 1, commit_id="x") == 0
    table = grid.table("t")
    assert (
        table.count() == table.describe().num_records == table.filter(field("id") > 0).count() == 3
    )
    assert column(table.filter(2 // field("n") == 2), "id") == [3]
    assert column(table.limit(2), "id") == [1, 3]
    assert grid.delete("t", keys=of(grid, n=[None, 2], id=[4, 1])) == 1
    assert grid.delete("t", where=gridbatch.literal(True)) == 2
    assert (table.count(), table.describe().num_bytes) == (0, 0)


def test_an_update_sees_the_old_record_and_moves_it_to_its_chunk(grid):
    of(grid, a=range(6), b=range(10, 16)).distribute("a", chunks=3).save("t")
    assert grid.update("t", {"a": field("b"), "b": field("a")}, where=field("a") > 1) == 4
    expected = of(grid, a=[0, 1, 12, 13, 14, 15], b=[10, 11, 2, 3, 4, 5])
    assert values(grid.table("t")) == values(expected.distribute("a", chunks=3))


@pytest.mark.parametrize(
    ("call", "error", "complaint"),
    [
        (lambda grid: grid.delete("t"), UsageError, "exactly one"),
        (
            lambda grid: grid.erase("t", where=field("id") == 1, keys=grid.table("t")),
            UsageError,
            "one",
        ),
        (lambda grid: grid.delete("t", where="id = 1"), UsageError, "takes an expression"),
        (lambda grid: grid.delete("t", where=field("id")), SchemaError, "delete"),
        (lambda grid: grid.delete("t", keys=of(grid, ID=[1])), SchemaError, "Did you mean 'id'"),
        (lambda grid: grid.delete("t", keys=of(grid, id=["1"])), SchemaError, "text"),
        (lambda grid: grid.delete("u", where=field("id") == 1), TableNotFoundError, "'u'"),
        (lambda grid: grid.update("t", {}), UsageError, "by field"),
        (lambda grid: grid.update("t", {"n": 1}), SchemaError, "no field 'n'"),
        (lambda grid: grid.update("t", {"id": field("id") / 2}), SchemaError, "update 't'.*0.5"),
    ],
)
def test_a_bad_call_changes_nothing(grid, call, error, complaint):
    of(grid, id=[1, 2]).save("t")
    with pytest.raises(error, match=complaint):
        call(grid)
    assert [each.version for each in grid.history("t")] == [1]


def test_erased_records_are_in_no_file_and_the_rest_of_the_history_stays(tmp_path):
    def people(*ids, city="Oslo"):
        # The last in order, so that it is in the statistics too.
        mail = [SECRET if key == 2 else f"A{key}" for key in ids]
        return of(grid, id=pa.array(ids, pa.int32()), mail=mail, city=[city] * len(ids))

    with gridbatch.sync.connect(data_dir=tmp_path, debug=True) as grid:
        people(1, 2, 3).save("t", keep="1d")
        people(1, 2, 3, 4).distribute("id", chunks=2).save("t", mode="replace")
        people(2, 3, city="Rome").save("t", mode="upsert")
        grid.compact("t")
        grid.alter("t", rename={"mail": "email"}, drop="city", types={"id": "int64"})
        snapshot = grid.snapshot("t")
        with pytest.raises(JobError, match="Zq7"):
            snapshot.map(lambda x: {"n": 1 // (x.id - 2)}).count()
        assert grid.delete("t", where=field("id") == 2) == 1
        holders = {path.parts[0] for path in files_holding(tmp_path, SECRET)}
        assert holders == {"namenode", "master", "worker-0"}

        assert grid.erase("t", where=field("email") == SECRET) == 0
        assert files_holding(tmp_path, SECRET) == []
        with pytest.raises(TableNotFoundError, match="erased"):
            snapshot.count()
    with gridbatch.sync.connect(data_dir=tmp_path, debug=True) as grid:
        assert [each.num_records for each in grid.history("t")] == [2, 3, 3, 3, 3, 3]
        assert values(grid.table("t", version=1)) == [(1, "A1", "Oslo"), (3, "A3", "Oslo")]
        assert values(grid.changes("t", 2, 3).select("city", "_change").sort("city")) == [
            ("Oslo", "removed"),
            ("Rome", "added"),
        ]
        assert [job.failure.kind for job in grid.jobs() if job.failure] == ["JobError"]


def test_a_marker_does_not_hold_its_key(tmp_path):
    with gridbatch.sync.connect(data_dir=tmp_path, debug=True) as grid:
        mode = Upsert("id", latest_by="seq", delete_when=field("gone"))
        of(grid, id=[SECRET, "b"], seq=[1, 1], gone=[False, False]).save("t", mode=mode)
        of(grid, id=[SECRET], seq=[3], gone=[True]).save("t", mode=mode)
        grid.erase("t", keys=of(grid, id=[SECRET]))
        assert files_holding(tmp_path, SECRET) == []
        assert of(grid, id=[SECRET], seq=[2], gone=[False]).save("t", mode=mode).count() == 1


def test_another_clients_snapshot_stops_an_erasure(grid):
    of(grid, id=[1, 2]).save("t")
    with gridbatch.sync.connect(grid.address) as other:
        snapshot = other.snapshot("t")
        with pytest.raises(ConflictError, match="another client"):
            grid.erase("t", where=field("id") == 1)
        assert column(snapshot, "id") == column(grid.table("t"), "id") == [1, 2]
    assert grid.erase("t", where=field("id") == 1) == 1


def test_versions_that_lack_the_field_to_erase_by_warn(grid):
    of(grid, mail=["a"]).save("t", keep="1d")
    of(grid, email=["a"]).save("t", mode="replace")
    with pytest.warns(GridBatchWarning, match="no field 'email'"):
        assert grid.erase("t", where=field("email") == "a") == 1
