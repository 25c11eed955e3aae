"""Lake tables and partitioned exports in S3, against SeaweedFS on loopback."""

import os

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

import gridbatch
from gridbatch import ExportError, JobError, field
from gridbatch.client.jobs import uploading
from tests.client.support import local_cluster
from tests.formats.s3.servers import SEAWEED_PORT, own_credentials, seaweed
from tests.isolation import isolated

SALES = pa.table({"id": range(4), "shop": ["a/b=c d", None, "Oslo", "Oslo"]})


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    with own_credentials(SEAWEED_PORT, folder), seaweed(folder) as client:
        yield client


@pytest.fixture(scope="module")
def cluster(s3):
    with local_cluster(workers=2) as cluster, gridbatch.sync.connect(cluster.address) as grid:
        yield grid


@pytest.fixture
def sales(cluster, monkeypatch):
    stored = cluster.from_arrow(SALES).rechunk(2).cache()
    monkeypatch.delattr(uploading, "PlainWriter")  # So the workers must read for themselves.
    return stored


@isolated
@pytest.mark.slow
class TestInS3:
    def test_delta(self, cluster, sales):
        path = "s3://data/my delta"
        sales.write(path, format="delta", partition_by="shop")
        sales.write(path, format="delta", mode="append")
        assert cluster.read(path, version=0).sort("id").collect() == SALES
        assert cluster.read(path).filter(field("shop") == "Oslo").count() == 4

    def test_iceberg(self, cluster, sales, tmp_path):
        places = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": "s3://data/iceberg"}
        catalog = SqlCatalog("test", **places, **{"s3.endpoint": os.environ["AWS_ENDPOINT_URL"]})
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.sales", SALES.schema)
        sales.write_iceberg(table)
        assert cluster.read_iceberg(table).collect() == SALES
        assert cluster.read_iceberg(table.metadata_location).collect() == SALES

    @pytest.mark.parametrize("on_workers", [False, True])
    def test_promise_4_exports_are_made_and_replaced_whole(self, cluster, sales, s3, on_workers):
        path, how = f"s3://data/out-{on_workers}", {"on_workers": on_workers}
        failing = sales.filter(lambda x: 1 / (x.id - 3))
        with pytest.raises(JobError):
            failing.write(path, **how)
        sales.write(path, partition_by="shop", **how)
        with pytest.raises(JobError):
            failing.write(path, mode="replace", **how)
        assert cluster.read(path).sort("id").collect() == SALES
        sales.limit(1).write(path, mode="replace", format="csv", **how)
        assert cluster.read(path).collect() == SALES[:1]
        assert not s3.list_multipart_uploads(Bucket="data").get("Uploads")
        s3.put_object(Bucket="data", Key=f"out-{on_workers}/notes.txt", Body=b"mine")
        with pytest.raises(ExportError, match="no part of an export"):
            sales.write(path, mode="replace", **how)
