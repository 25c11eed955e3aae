"""Promise 6: a damaged replica is noticed, read around and replaced."""

import random
from pathlib import Path

import pytest

from gridbatch.model.errors import DataLossError, VersionError
from gridbatch.model.units import MIB
from gridbatch.storage import upload
from gridbatch.storage.datanode import replica_service
from gridbatch.storage.errors import DamagedSegmentError
from gridbatch.storage.segments import checksums
from gridbatch.storage.segments.scan import read_segment
from tests.storage.rig import eventually
from tests.storage.support import HARMS, SCHEMA, contents, flip_bit, write_segment

IDS = random.Random(0).sample(range(2**60), 10_000)


def replica_on(rig, worker):
    (path,) = [path for path in rig.files(worker) if path.suffix == ".parquet"]
    return path


async def restored(rig, before):
    def is_as_before():
        try:
            return contents(rig.files()) == before and not rig.files(folder="damaged")
        except FileNotFoundError:
            return False

    await eventually(is_as_before)
    await eventually(rig.is_settled)


def test_promise_6_a_flip_in_any_byte_of_a_replica_is_noticed(tmp_path):
    file = write_segment(tmp_path, IDS[:5])
    path = Path(file.path)
    for part in (path, checksums.checksum_path(path)):
        for offset in range(part.stat().st_size):
            flip_bit(part, offset, offset % 8)
            with pytest.raises(DamagedSegmentError):
                list(read_segment(file, SCHEMA, None, MIB))
            flip_bit(part, offset, offset % 8)
    assert next(read_segment(file, SCHEMA, None, MIB))["id"].to_pylist() == IDS[:5]


def test_a_segment_of_a_newer_format_is_refused_and_not_taken_for_damage(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checksums, "SEGMENT_FORMAT_VERSION", 3)
        file = write_segment(tmp_path, IDS[:5])
    with pytest.raises(VersionError, match=r"format version 3.*Upgrade"):
        list(read_segment(file, SCHEMA, None, MIB))


@pytest.mark.parametrize("harm", HARMS)
async def test_promise_6_a_reader_goes_around_damage_and_has_it_repaired(rig, harm):
    await rig.start(2)
    await rig.save({"t": IDS})
    before = contents(rig.files())
    HARMS[harm](replica_on(rig, 0))
    assert await rig.read("t", worker=0) == IDS
    await restored(rig, before)


@pytest.mark.parametrize("harm", HARMS)
async def test_promise_6_fsck_names_damage_and_has_it_repaired(rig, harm):
    await rig.start(2)
    await rig.save({"t": IDS})
    before = contents(rig.files())
    HARMS[harm](replica_on(rig, 1))
    problem = (await rig.dfs.fsck()).problems[0]
    assert f"chunk 0 of table 't' on worker {rig.workers[1].node_id} was damaged" in problem
    await restored(rig, before)
    report = await rig.dfs.fsck()
    assert report.is_healthy and report.replicas_checked == 2


@pytest.mark.parametrize("harm", ["bit in the data", "missing"])
async def test_promise_6_the_scrub_finds_damage_that_nobody_reads(rig, harm, monkeypatch):
    monkeypatch.setattr(replica_service, "SCRUB_REST_SECONDS", 0.05)
    await rig.start(2)
    await rig.save({"t": IDS})
    before = contents(rig.files())
    HARMS[harm](replica_on(rig, 0))
    await restored(rig, before)


@pytest.mark.parametrize("harm", ["missing", "checksums missing"])
async def test_promise_6_files_lost_while_a_worker_was_down_are_replaced(rig, harm):
    await rig.start(2)
    await rig.save({"t": IDS})
    before = contents(rig.files())
    await rig.stop_worker(0)
    HARMS[harm](replica_on(rig, 0))
    await rig.start_worker(0)
    await restored(rig, before)


async def test_promise_6_repair_never_copies_damage(rig):
    await rig.start(2)
    await rig.save({"t": IDS})
    intact = replica_on(rig, 0).read_bytes()
    # Sources are tried in turn, and a first copy starts with the second of them.
    HARMS["bit in the data"](
        replica_on(rig, max(rig.workers, key=lambda n: rig.workers[n].node_id))
    )
    await rig.start_worker(2)
    await eventually(lambda: len(rig.files(2)) == 2)
    assert replica_on(rig, 2).read_bytes() == intact


async def test_promise_6_with_no_good_replica_the_error_names_table_and_chunk(rig):
    await rig.start(2)
    await rig.save({"scans": IDS})
    for worker in rig.workers:
        HARMS["bit in the data"](replica_on(rig, worker))
    with pytest.raises(DataLossError, match="chunk 0 of table 'scans'"):
        await rig.read("scans")
    assert any("chunk 0 of table 'scans'" in each for each in (await rig.dfs.fsck()).problems)
    await eventually(lambda: len(rig.files(folder="damaged")) == 4)


async def test_promise_6_bytes_changed_in_transfer_are_not_stored(rig, monkeypatch):
    pieces, flips = upload._Upload.pieces, [1]

    async def first_garbled(self):
        async for piece, data in pieces(self):
            yield piece, bytes([data[0] ^ flips.pop()]) + data[1:] if flips else data

    monkeypatch.setattr(upload._Upload, "pieces", first_garbled)
    await rig.start(2)
    await rig.save({"t": IDS})
    await eventually(rig.is_settled)
    assert not flips and (await rig.dfs.fsck()).is_healthy
    assert await rig.read("t", worker=0) == await rig.read("t", worker=1) == IDS
