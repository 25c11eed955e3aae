"""Reading and writing other systems' tables as a job does, but without a cluster."""

import tempfile
from pathlib import Path

import pyarrow as pa

from gridbatch.connectors.opening import open_input
from gridbatch.expr.binding import bind
from tests.formats.reading import drain


def read(what, *, where=None, fields=None, cut_bytes=64, **options):
    """With `where`, also the records that the source could not rule out."""
    with tempfile.TemporaryDirectory() as folder:
        source = open_input(what, scratch_dir=Path(folder), job_dir=Path(folder), **options)
        if where is not None:
            source = source.where(bind(where, source.schema, "filter"))
        if fields is not None:
            schema = pa.schema([source.schema.field(name) for name in fields])
            batches = (b for s in source.splits(1) for b in source.read(s, fields, 1 << 20))
            return pa.Table.from_batches(batches, schema)
        whole, cut = drain(source)[0], drain(source, cut_bytes, cut_bytes)[0]
    assert repr(whole.to_pylist()) == repr(cut.to_pylist())
    return whole


def write(output, table, *, fails_after=False):
    def batches():
        yield from table.to_batches()
        if fails_after:
            raise InterruptedError("the job's result was lost")

    output.check()
    output.write(table.schema, batches())
