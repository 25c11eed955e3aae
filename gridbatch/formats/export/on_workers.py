"""An export whose files the workers write. The client gets only their receipts."""

from collections.abc import Callable, Sequence

import msgpack
import pyarrow as pa

from gridbatch.columns.constants import constant_array
from gridbatch.columns.stream import Stream
from gridbatch.formats.export.destinations import Attempt, SharedDestination
from gridbatch.formats.export.exporting import Export, ExportPlan, writing

_RECEIPTS, _SCHEMA = "receipts", "schema"


def write_chunk(
    stream: Stream, plan: ExportPlan, new_attempt: Callable[[], Attempt], chunk: int
) -> tuple[pa.RecordBatch, int]:
    """Return a report for `publish`, and the number of records written."""
    attempt, num_records = new_attempt(), 0
    export = Export(plan, attempt, stream.schema, chunk)
    try:
        for batch in stream.batches:
            export.write(batch)
            num_records += len(batch)
        export.commit(needs_file=False)
    except BaseException:
        export.abort()
        raise
    report = {_RECEIPTS: msgpack.packb(attempt.receipts), _SCHEMA: bytes(stream.schema.serialize())}
    columns = [constant_array([value]) for value in report.values()]
    return pa.RecordBatch.from_arrays(columns, list(report)), num_records


def publish(
    plan: ExportPlan, destination: SharedDestination, reports: Sequence[pa.RecordBatch]
) -> None:
    receipts = [
        each for report in reports for each in msgpack.unpackb(report[_RECEIPTS][0].as_py())
    ]
    if not receipts:
        schema = pa.ipc.read_schema(reports[0][_SCHEMA][0].as_buffer())
        return Export(plan, destination, schema).commit()
    with writing(plan.path):
        destination.accept(receipts)
        destination.publish()
