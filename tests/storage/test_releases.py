"""A data folder written by any release opens in every later one."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

import gridbatch
from gridbatch.storage.segments.statistics import field_ranges
from tests.ops.typed_table import TYPED
from tests.storage.release_extras import PARTITIONS, ids
from tests.storage.release_sample import CHUNKS, PLAIN, scans
from tests.storage.support import ask

RELEASES = Path(__file__).with_name("releases")


@pytest.mark.parametrize("release", sorted(path.name for path in RELEASES.iterdir()))
async def test_the_folder_of_a_release_can_be_read_joined_and_appended_to(release, tmp_path):
    data_dir = shutil.copytree(RELEASES / release, tmp_path / "data")
    async with gridbatch.connect(data_dir=data_dir, debug=True) as grid:
        assert await grid.tables() == ["indexed", "own", "plain"]
        assert len(await grid.jobs()) == 5
        assert (await ask(grid, "fsck")).is_healthy
        assert await grid.table("plain").collect() == PLAIN
        assert await grid.table("plain").filter(gridbatch.field("price") > 0).collect() == PLAIN[:1]
        assert (await grid.table("own").collect())["id"].to_pylist() == [1, 2, 3]

        today = await grid.from_records(scans(3)).distribute("barcode", chunks=CHUNKS).save("new")
        assert await grid.table("indexed").join(today).count() == 2 * len(scans(3))
        assert grid.last_job.bytes_shuffled == 0

        await today.save("indexed", mode="append", commit_id="day 1")
        await today.save("indexed", mode="append", commit_id="day 3")
        days = (await grid.table("indexed").collect())["day"].to_pylist()
        assert days == [1, 2, 3] * len(scans(3))


@pytest.fixture(scope="module")
def extras(tmp_path_factory):
    data_dir = shutil.copytree(RELEASES / "0.1.0/extras", tmp_path_factory.mktemp("old") / "data")
    with gridbatch.sync.connect(data_dir=data_dir) as grid:
        yield grid


def test_every_type_and_no_type_are_read(extras):
    assert extras.table("typed").collect().equals(TYPED)
    assert extras.table("empty").count() == 0


@pytest.mark.parametrize("name", PARTITIONS)
def test_an_append_goes_through_the_stored_partition_function(extras, name):
    if sys.version_info[:2] == (3, 11):
        extras.from_arrow(ids(6, 13)).save(name, mode="append")
        keys = range(13)
    else:
        with pytest.raises(gridbatch.VersionError, match=r"packed by Python 3\.11"):
            extras.from_arrow(ids(6, 13)).save(name, mode="append")
        keys = range(6)
    chunks = [[key for key in keys if chunk in PARTITIONS[name](key)] for chunk in range(3)]
    assert extras.table(name).describe().chunk_records == list(map(len, chunks))
    assert extras.table(name).collect()["id"].to_pylist() == [k for keys in chunks for k in keys]


def test_an_unfinished_job_fails_and_changes_nothing(extras):
    jobs = [job for job in extras.jobs() if "written" in job.description]
    job = max(jobs, key=lambda job: job.submitted_at)
    with pytest.raises(gridbatch.VersionError, match=r"unfinished by gridbatch 0\.1\.0"):
        extras.job(job.id).wait()
    assert extras.table("written").collect() == ids(0, 2)
    for commit_id in ("first", "unfinished"):
        extras.from_arrow(ids(2, 3)).save("written", mode="append", commit_id=commit_id)
    assert extras.table("written").collect() == ids(0, 3)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        (
            "gridbatch",
            "AuthenticationError ConflictError DataLossError ExportError Expression Grid"
            " GridBatchError InputError Job JobCancelledError JobError JobReport LocalCluster"
            " NetworkError ProtocolError RayCluster Record SchemaError StorageError Table"
            " TableDescription TableExistsError TableNotFoundError UnreachableError UsageError"
            " VersionError Writer __version__ connect field sync",
        ),
        ("gridbatch.sync", "Grid Job Table Writer connect"),
        ("gridbatch.cli.demo.mail", "RULES generate"),
    ],
    ids=["gridbatch", "sync", "demo"],
)
def test_the_import_paths_of_the_first_release_stay(module, names):
    loaded = importlib.import_module(module)
    assert [name for name in names.split() if not hasattr(loaded, name)] == []


async def test_segments_of_the_first_release_gain_statistics_when_compacted(tmp_path):
    data_dir = shutil.copytree(RELEASES / "0.1.0", tmp_path / "data")
    async with gridbatch.connect(data_dir=data_dir, debug=True) as grid:
        assert field_ranges(await ask(grid, "lookup", "plain"), ["id"]) == {}
        await grid.compact("plain")
        assert field_ranges(await ask(grid, "lookup", "plain"), ["id"])["id"][:3] == (1, 3, 0)
        assert await grid.table("plain").collect() == PLAIN
