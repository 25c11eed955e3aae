"""S3 when things go wrong, against SeaweedFS behind a proxy."""

import contextlib
import re
import time
import uuid
from types import SimpleNamespace
from urllib.parse import unquote

import pyarrow as pa
import pytest

from gridbatch.formats.export.exporting import open_export
from gridbatch.formats.opening import open_source
from gridbatch.formats.s3 import server, store, upload
from gridbatch.model.errors import ExportError, InputError
from gridbatch.model.units import GIB, MIB
from tests.formats import reading
from tests.formats.s3 import servers
from tests.formats.s3.servers import cut_answer, drop_answer, drop_request, error, hold
from tests.isolation import isolated

SMALL = pa.table({"line": ["a", "b"]})
LARGE = pa.table({"line": [f"{n:01023}" for n in range(6 * 1024)]})
"""It takes two parts."""
BUSY, DENIED = error(503, "SlowDown"), error(403, "AccessDenied")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweed")
    with (
        servers.Proxy(servers.SEAWEED_PORT) as proxy,
        servers.own_credentials(proxy.server_port, folder),
        servers.seaweed(folder) as s3,
    ):
        yield proxy, s3


@pytest.fixture
def s3(running):
    return running[1]


@pytest.fixture
def pauses(monkeypatch):
    """The seconds between attempts, which are noted instead of spent."""
    noted = []
    clock = SimpleNamespace(sleep=noted.append, time=time.time)
    monkeypatch.setattr("botocore.endpoint.time", clock)
    monkeypatch.setattr(store, "time", clock)
    return noted


@pytest.fixture
def proxy(running, pauses, monkeypatch):
    monkeypatch.setattr(upload, "_FIRST_PART_BYTES", 5 * MIB)  # The least that S3 allows.
    server._client.cache_clear()
    running[0].reset()
    return running[0]


def new_path(ending=""):
    return f"s3://data/{uuid.uuid4().hex}/out{ending}"


def read(path):
    return reading.read(path, cuts=[reading.WHOLE])


def stored(s3, path):
    """The contents of the objects at or below a path, by the rest of their keys."""
    prefix = path.removeprefix("s3://data/")
    found = s3.list_objects_v2(Bucket="data", Prefix=prefix).get("Contents", [])
    return {
        key.removeprefix(prefix): s3.get_object(Bucket="data", Key=key)["Body"].read()
        for key in (item["Key"] for item in found)
    }


def open_uploads(s3, path):
    uploads = s3.list_multipart_uploads(Bucket="data").get("Uploads", [])
    return [item["Key"] for item in uploads if f"s3://data/{item['Key']}".startswith(path)]


def step_of(request):
    """The same for a request in every export."""
    return request.method, re.sub(r"uploadId=[^&]*|[0-9a-f]{32}", "", request.target)


def spoiling(proxy, step, fault, times=None):
    def spoil(request):
        count = sum(step_of(earlier) == step for earlier in proxy.requests)
        return fault if step_of(request) == step and count <= (times or count) else None

    return spoil


def export(path):
    reading.write(path, *([LARGE] if path.endswith(".txt") else [SMALL, LARGE]), format="text")


def clean_export(proxy, s3, ending):
    path = new_path(ending)
    export(path)
    return list(dict.fromkeys(map(step_of, proxy.requests))), stored(s3, path)


def test_parts_grow_so_that_the_largest_objects_fit():
    sizes = [upload.part_bytes(number) for number in range(10_000)]
    assert (min(sizes), max(sizes)) == (8 * MIB, 5 * GIB)
    assert sum(sizes) > 40 * 10**12


@isolated
@pytest.mark.slow
class TestFaults:
    @pytest.mark.parametrize("fault", [BUSY, drop_request, drop_answer, cut_answer])
    def test_an_export_outlasts_a_fault_at_every_step(self, proxy, s3, fault, pauses):
        steps, whole = clean_export(proxy, s3, "")
        assert list(whole) == ["/_STARTED", "/_SUCCESS", "/part-000000.txt", "/part-000001.txt"]
        proxy.reset(lambda r: spoiling(proxy, step_of(r), fault, times=1)(r))
        export(path := new_path())
        assert stored(s3, path) == whole
        assert len(pauses) >= (3 if fault is cut_answer else len(steps))

    @pytest.mark.parametrize("fault", [BUSY, DENIED, drop_request, drop_answer])
    def test_a_folder_is_whole_or_an_error_whichever_step_keeps_failing(self, proxy, s3, fault):
        steps, whole = clean_export(proxy, s3, "")
        failures = 0
        for step in steps:
            proxy.reset(spoiling(proxy, step, fault))
            try:
                export(path := new_path())
            except ExportError:
                failures += 1
                assert stored(s3, path) == {}, step
                # An upload whose id never came back cannot be called off.
                assert not open_uploads(s3, path) or step[1].endswith("?uploads"), step
            else:
                assert stored(s3, path) == whole, step
        assert failures >= len(steps) - 2

    @pytest.mark.parametrize("fault", [BUSY, drop_answer, servers.damage_request])
    def test_a_file_is_replaced_whole_or_stays_as_it_was(self, proxy, s3, fault):
        steps, whole = clean_export(proxy, s3, ".txt")
        for step in steps:
            path = new_path(".txt")
            s3.put_object(Bucket="data", Key=path.removeprefix("s3://data/"), Body="old")
            proxy.reset(spoiling(proxy, step, fault))
            try:
                export(path)
            except ExportError:
                assert stored(s3, path) == {"": b"old"}, step
            else:
                assert stored(s3, path) == whole, step

    def test_what_an_outage_leaves_cannot_be_read(self, proxy, s3):
        steps, _ = clean_export(proxy, s3, "")
        for step in steps:
            proxy.reset(lambda _, at=step: BUSY if at in map(step_of, proxy.requests) else None)
            with pytest.raises(ExportError, match=r"503|SlowDown"):
                export(path := new_path())
            proxy.reset()
            assert "/_SUCCESS" not in stored(s3, path)
            with pytest.raises(InputError, match=r"has not finished|does not exist"):
                read(path)

    def test_a_request_that_lands_after_the_export_gave_up(self, proxy, s3, monkeypatch):
        steps, whole = clean_export(proxy, s3, "")
        monkeypatch.setattr(server, "SILENCE_TIMEOUT_SECONDS", 0.3)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        server._client.cache_clear()
        for step in steps:
            proxy.reset(spoiling(proxy, step, hold))
            with pytest.raises(ExportError, match="timeout"):
                export(path := new_path())
            for exchange in proxy.held:
                with contextlib.suppress(ConnectionError):  # A part of an upload that is gone.
                    exchange.forward()
            left = stored(s3, path)
            assert left in ({}, whole) or ("/_STARTED" in left and "/_SUCCESS" not in left), step

    def test_a_large_file_leaves_while_it_is_written(self, proxy, s3):
        out = open_export(path := new_path(".txt"), LARGE.schema)
        for _ in range(5):
            out.write(LARGE.to_batches()[0])
        assert open_uploads(s3, path)
        assert any("partNumber=1" in request.target for request in proxy.requests)
        out.abort()
        assert (stored(s3, path), open_uploads(s3, path)) == ({}, [])

    @pytest.mark.parametrize("fault", [BUSY, drop_request, cut_answer])
    @pytest.mark.parametrize("ending", [".parquet", ".csv", ".jsonl.gz"])
    def test_a_read_outlasts_faults_and_names_one_that_lasts(self, proxy, pauses, fault, ending):
        path = reading.write(new_path(ending), SMALL)
        proxy.reset(lambda _: fault if len(proxy.requests) % 3 else None)
        assert read(path) == SMALL
        assert pauses
        proxy.reset(lambda request: fault if "Range" in request.headers else None)
        with pytest.raises(InputError, match=f"{path} cannot be read"):
            read(path)

    @pytest.mark.parametrize("ending", [".parquet", ".csv", ".txt.gz"])
    def test_an_object_replaced_by_one_of_its_size_fails_the_read(self, proxy, ending, tmp_path):
        path = reading.write(new_path(ending), SMALL)
        source = open_source(path, scratch_dir=tmp_path)
        reading.write(path, pa.table({"line": ["c", "d"]}))
        with pytest.raises(InputError, match=f"{path} changed while it was being read"):
            reading.drain(source)

    def test_an_object_replaced_between_two_blocks_fails_the_read(self, proxy, tmp_path):
        source = open_source(reading.write(path := new_path(".txt"), LARGE), scratch_dir=tmp_path)
        batches = iter(source.read(source.splits(GIB)[0], None, MIB))
        next(batches)
        reading.write(path, LARGE[::-1])
        with pytest.raises(InputError, match="changed while it was being read"):
            list(batches)

    def test_one_object_needs_no_right_to_the_bucket(self, proxy):
        proxy.reset(lambda request: None if request.target.startswith("/data/") else DENIED)
        assert read(reading.write(new_path(".csv"), SMALL)) == SMALL

    def test_rights_to_one_prefix_are_enough(self, proxy):
        path = new_path()
        inside = path.removeprefix("s3://data/") + "/"

        def spoil(request):
            # With such rights, S3 does not admit that a key is missing.
            is_missing = request.method == "HEAD" and not request.target.endswith(".parquet")
            return DENIED if is_missing or inside not in unquote(request.target) else None

        proxy.reset(spoil)
        reading.write(path, SMALL)
        assert read(path) == read(f"{path}/part*") == SMALL

    def test_a_bucket_in_another_region(self, proxy):
        moved = error(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-north-1"})
        proxy.reset(lambda r: None if "/eu-north-1/" in r.headers["Authorization"] else moved)
        assert read(reading.write(new_path(), SMALL)) == SMALL
