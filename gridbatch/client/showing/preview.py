"""A table's first records, where they can be had from the start of its input alone."""

import contextlib
from dataclasses import replace

import pyarrow as pa

from gridbatch.client.background import in_thread
from gridbatch.client.jobs.preparing import Work, prepare
from gridbatch.client.jobs.running import result_batches, temporary_lease
from gridbatch.client.session import Session
from gridbatch.columns.batching import batch_size
from gridbatch.connectors.databases.reading import DatabaseInput
from gridbatch.formats.memory import spool_arrow
from gridbatch.model.units import KIB
from gridbatch.plan.logical.ordering import Limit
from gridbatch.plan.logical.reshaping import Explode, Unpivot
from gridbatch.plan.logical.sources import OpenSource
from gridbatch.plan.steps import Files, Lazy, Past, Spooled, Step, Stored, Verb
from gridbatch.plan.verbs import records

_MAX_STORED_RECORDS = 10_000
_MAX_SPLITS = 10
_FILE_BYTES = 256 * KIB
_RECORD_BY_RECORD = (
    records.select,
    records.drop,
    records.rename,
    records.filter_by,
    records.derive,
    Explode,
    Unpivot,
    Limit,
)


async def first_records(session: Session, table: Lazy, n: int) -> list[pa.RecordBatch]:
    """Up to `n`. There are none past a step that needs all of its input, or calls a function."""
    steps = [Step(Verb(Limit, (n,)))]
    while isinstance(table, Step) and table.verb.make in _RECORD_BY_RECORD:
        steps.append(table)
        (table,) = table.inputs
    if isinstance(table, Stored | Past):
        table = Step(Verb(Limit, (_MAX_STORED_RECORDS,)), (table,))
    elif isinstance(table, Files) and isinstance(table.paths, DatabaseInput):
        return []  # A query's first rows may cost as much as all of them.
    elif isinstance(table, Files | Spooled):
        async with temporary_lease(session) as lease_id:
            prepared = await prepare(session, Work("preview", query=table), lease_id)
        opened = prepared.inputs.sources[table]
        if not opened.source.num_bytes:  # So also for a database's query, which has not run.
            return []
        start = await in_thread(_start_of, opened)
        table = Spooled(await in_thread(spool_arrow, start, session.require_scratch_dir()))
    else:
        return []
    for step in reversed(steps):
        table = replace(step, inputs=(table,))
    users_job = session.last_job
    try:
        work = Work("preview", query=table)
        async with contextlib.aclosing(result_batches(session, work)) as result:
            return [batch async for _, batch in result if len(batch)]
    finally:
        session.last_job = users_job


def _start_of(opened: OpenSource) -> pa.Table:
    """The first records, in the types that they alone suggest."""
    source = opened.source
    batches: list[pa.RecordBatch] = []
    evidence = []
    room_bytes = _FILE_BYTES
    for split in opened.splits[:_MAX_SPLITS]:
        reader = source.read(split, None, _FILE_BYTES)
        for raw in filter(len, reader):
            batches.append(raw)
            if (room_bytes := room_bytes - batch_size(raw)) <= 0:
                break
        evidence.append(reader.evidence())
        if room_bytes <= 0:
            break
    schema = source.settle(evidence)
    return pa.Table.from_batches([source.convert(raw, schema) for raw in batches], schema)
