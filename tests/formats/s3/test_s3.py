"""S3, against moto's server on loopback."""

import gzip
import io
import zipfile

import psutil
import pyarrow as pa
import pytest

import gridbatch
from gridbatch import GridBatchError
from gridbatch.client.jobs import uploading
from gridbatch.formats.export.exporting import open_export
from gridbatch.formats.opening import open_source
from tests.client.support import column, local_cluster, rows
from tests.formats.reading import drain, read, read_with_rejects
from tests.formats.s3.servers import own_credentials
from tests.formats.samples import EVERY_TYPE, Pairs
from tests.isolation import isolated


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Another client of the server, which has the one bucket `data`."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with own_credentials(server.get_host_and_port()[1], tmp_path_factory.getbasetemp()):
        client = pytest.importorskip("boto3").client("s3", region_name="us-east-1")
        client.create_bucket(Bucket="data")
        yield client
    server.stop()


@pytest.fixture(scope="module")
def grid(s3):
    with local_cluster(workers=2) as cluster, gridbatch.sync.connect(cluster.address) as grid:
        yield grid


def keys(s3, prefix):
    found = s3.list_objects_v2(Bucket="data", Prefix=prefix).get("Contents", [])
    return [item["Key"].removeprefix(prefix) for item in found]


@isolated
@pytest.mark.slow
class TestS3:
    def test_workers_read_their_own_parts_of_an_object(self, grid, s3, monkeypatch):
        monkeypatch.delattr(uploading, "PlainWriter")  # So the client cannot upload anything.
        content = "id,note\n" + "".join(f'{n},"two\nlines {n:030}"\n' for n in range(100_000))
        s3.put_object(Bucket="data", Key="big file.csv", Body=content)
        table = grid.read("s3://data/big file.csv").cache()
        assert table.describe().num_chunks > 1
        assert column(table, "id") == list(range(100_000))

    def test_the_client_reads_little_of_an_object_without_quotes(self, s3, tmp_path):
        content = "id,note\n" + f"1,{'x' * 100}\n" * 400_000
        s3.put_object(Bucket="data", Key="plain.csv", Body=content)
        before = psutil.net_io_counters().bytes_recv  # Of this namespace alone.
        source = open_source("s3://data/plain.csv", scratch_dir=tmp_path)
        assert len(source.splits(len(content) // 4)) > 3
        assert psutil.net_io_counters().bytes_recv - before < len(content) / 10
        assert len(drain(source, len(content) // 4)[0]) == 400_000

    def test_a_long_cell_is_never_taken_for_records(self, s3):
        prose, table = "one, two\nthree\n" * 100_000, "1,2\n" * 400_000
        cuts = [(1 << 19, 1 << 20)]
        for key, cell in (("prose.csv", prose), ("table.csv", table)):
            s3.put_object(Bucket="data", Key=key, Body=f'a,b\n1,"{cell}"\n')
        assert read("s3://data/prose.csv", cuts=cuts)["b"].to_pylist() == [prose]
        with pytest.raises(GridBatchError, match="unclosed quote"):
            read("s3://data/table.csv", cuts=cuts)
        found, rejects = read_with_rejects("s3://data/table.csv", cuts=cuts)
        assert (found["b"].to_pylist(), rejects) == ([table], [])

    def test_folders_and_globs(self, grid, s3):
        s3.put_object(Bucket="data", Key="in/year=2023/a.csv.gz", Body=gzip.compress(b"n\n1\n"))
        s3.put_object(Bucket="data", Key="in/year=2024/a.csv", Body="n\n2\n")
        expected = [{"n": 1, "year": 2023}, {"n": 2, "year": 2024}]
        assert rows(grid.read("s3://data/in/")) == expected
        assert rows(grid.read("s3://data/in/*/*.csv", file_field="file")) == [
            expected[1] | {"file": "s3://data/in/year=2024/a.csv"}
        ]

    def test_rejects_and_a_users_reader(self, grid, s3):
        s3.put_object(Bucket="data", Key="bad.csv", Body="a,b\n1,2\n3\n4,5\n")
        s3.put_object(Bucket="data", Key="a.kv", Body="a=1\n")
        assert grid.read("s3://data/bad.csv", rejects="bad").count() == 2
        assert column(grid.table("bad"), "line") == [3]
        assert rows(grid.read("s3://data/a.kv", format=Pairs())) == [{"a": "1"}]

    def test_a_file_goes_out_and_replaces_the_old_one(self, grid, s3):
        for number in (1, 2):
            grid.from_records([{"n": number}]).write("s3://data/out/a.csv.gz")
        stored = s3.get_object(Bucket="data", Key="out/a.csv.gz")["Body"].read()
        assert gzip.decompress(stored) == b"n\n2\n"

    def test_a_folder_goes_out_with_its_marker_and_comes_back(self, grid, s3):
        table = grid.from_arrow(EVERY_TYPE).rechunk(2)
        table.write("s3://data/types")
        parts = ["part-000000.parquet", "part-000001.parquet"]
        assert keys(s3, "types/") == ["_STARTED", "_SUCCESS", *parts]
        assert grid.read("s3://data/types").collect().equals(EVERY_TYPE)
        with pytest.raises(GridBatchError, match="already exists"):
            table.write("s3://data/types")

    def test_promise_4_an_unfinished_export_cannot_be_read(self, grid, s3):
        batch = pa.record_batch({"n": [1]})
        folder = open_export("s3://data/half/folder", batch.schema)
        file = open_export("s3://data/half/a.csv", batch.schema)
        for export in (folder, file, folder):
            export.start_chunk()
            export.write(batch)
        assert keys(s3, "half/") == ["folder/_STARTED", "folder/part-000000.parquet"]
        for path in ("s3://data/half/folder", "s3://data/half/folder/*.parquet"):
            with pytest.raises(GridBatchError, match="has not finished"):
                grid.read(path).count()
        folder.abort()
        file.abort()
        assert set(keys(s3, "half/")) <= {""}

    def test_what_is_missing_is_named(self, grid):
        with pytest.raises(GridBatchError, match=r"s3://data/none\.csv does not exist"):
            grid.read("s3://data/none.csv").count()
        with pytest.raises(GridBatchError, match="there is no bucket s3://none"):
            grid.from_records([{"n": 1}]).write("s3://none/a.csv")

    def test_folder_markers_and_double_slashes(self, s3):
        markers = ["odd", "odd/", "odd_$folder$", "odd/y=1_$folder$", "odd/y=1", "odd/none"]
        for key in [*markers, "odd/t.csv", "odd/t.csv/"]:
            s3.put_object(Bucket="data", Key=key)
        for n, key in enumerate(["odd//a.csv", "odd/t.csv/b.csv", "odd/y=1///c.csv"]):
            s3.put_object(Bucket="data", Key=key, Body=f"n\n{n}\n")
        for path, expected in [
            ("odd", [0, 1, 2]),
            ("odd/", [0, 1, 2]),
            ("od*", [0, 1, 2]),
            ("odd/**/?.csv", [0, 1, 2]),
            ("odd/a.*", [0]),
            ("odd//a.csv", [0]),
            ("odd/t.csv", [1]),
        ]:
            assert read(f"s3://data/{path}")["n"].to_pylist() == expected, path

    def test_a_listing_of_several_pages(self, s3, monkeypatch):
        monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
        for n in range(5):
            s3.put_object(Bucket="data", Key=f"pages/{n} +%é.txt", Body=str(n))
        assert read("s3://data/pages")["line"].to_pylist() == list("01234")

    def test_an_archive_and_a_delta_table(self, grid, s3):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr("a.json", '[{"n": 1}]')
        for key in ("a.zip", "delta/y=1/a.zip", "delta/_delta_log/0.json"):
            s3.put_object(Bucket="data", Key=key, Body=content.getvalue())
        assert rows(grid.read("s3://data/a.zip")) == [{"n": 1}]
        with pytest.raises(GridBatchError, match="s3://data/delta is a table in the Delta format"):
            read("s3://data/delta/y=1")
