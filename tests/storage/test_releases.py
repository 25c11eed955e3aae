"""A data folder written by any release opens in every later one."""

import shutil
from pathlib import Path

import pytest

import gridbatch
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
