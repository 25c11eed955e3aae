"""Storing a client's own files on a cluster, as unnamed tables that a job then reads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import TypeVar

import pyarrow as pa

from gridbatch.client.background import each_in_thread, in_thread
from gridbatch.client.session import Session
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Workspace
from gridbatch.execution.task import dump_schema, kept_fields, subschema
from gridbatch.formats.source import REJECTS_SCHEMA
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Chunk, Commit, SaveMode, TableChange, TableVersion, Target
from gridbatch.model.units import MIB
from gridbatch.plan.reading import fields_to_read
from gridbatch.plan.settling import raw_fields
from gridbatch.plan.stages import PlannedTable, Upload, UploadRejects
from gridbatch.storage.upload import PlainWriter

T = TypeVar("T")
UNNAMED = Target(None, SaveMode.CREATE)
_BATCH_BYTES = 4 * MIB

OnProgress = Callable[[str, int, int], None]
"""Takes what is being done, the steps done, and the steps in all."""


async def upload_inputs(
    session: Session, tables: Sequence[PlannedTable], lease_id: str, on_progress: OnProgress
) -> tuple[TableVersion, ...]:
    """Return the planned tables as stored ones, uploading only the fields that the job needs."""
    stored: dict[PlannedTable, TableVersion] = {}
    uploads = [t.upload if isinstance(t, UploadRejects) else t for t in tables]
    for upload in dict.fromkeys(t for t in uploads if isinstance(t, Upload)):
        with ExitStack() as spools:
            reading = _Reading(session, upload, spools, on_progress)
            schema, chunks = await reading.typed_chunks()
            stored[upload] = await _store(session, lease_id, schema, chunks)
            if upload.source.keeps_rejects:
                rejects = await _store(session, lease_id, REJECTS_SCHEMA, [reading.rejects])
                stored[UploadRejects(upload)] = rejects
    return tuple(t if isinstance(t, TableVersion) else stored[t] for t in tables)


async def commit_chunks(
    session: Session,
    lease_id: str,
    target: Target,
    schema: pa.Schema,
    chunks: tuple[Chunk, ...],
    commit_id: str | None = None,
) -> TableVersion:
    change = TableChange(target, dump_schema(schema), chunks)
    (table,) = await session.dfs.commit(Commit(new_id(), lease_id, (change,), commit_id, lease_id))
    return table


class _Reading:
    def __init__(
        self, session: Session, upload: Upload, spools: ExitStack, on_progress: OnProgress
    ) -> None:
        self._source, self._splits, self._wanted = upload.source, upload.splits, upload.fields
        self._on_progress = on_progress
        workspace = Workspace(0, _BATCH_BYTES, session.scratch_dir)
        self._raw = spools.enter_context(Spool(workspace))
        self.rejects = spools.enter_context(Spool(workspace))

    async def typed_chunks(self) -> tuple[pa.Schema, Iterable[Iterable[pa.RecordBatch]]]:
        source, fields = self._source, fields_to_read(self._source, self._wanted)
        if source.schema is not None and not source.keeps_rejects:
            readers = (source.read(split, fields, _BATCH_BYTES) for split in self._splits)
            return subschema(source.schema, fields or ()), self._reported("upload", readers)
        # No record can be converted until all have been seen, so they wait on this disk.
        evidence, batches_per_split = [], []
        for split in self._reported("read", self._splits):
            reader = source.read(split, fields, _BATCH_BYTES)
            batches_per_split.append(0)
            async for _ in each_in_thread(map(self._raw.append, filter(len, reader))):
                batches_per_split[-1] += 1
            evidence.append(reader.evidence())
            await in_thread(
                list, map(self.rejects.append, reader.rejects() if source.keeps_rejects else ())
            )
        settled = source.settle(evidence)
        schema = subschema(settled, kept_fields(settled, self._wanted))
        typed = (source.convert(raw_fields(raw, schema.names), schema) for raw in self._raw)
        return schema, self._reported("upload", (islice(typed, n) for n in batches_per_split))

    def _reported(self, verb: str, splits: Iterable[T]) -> Iterator[T]:
        label, total = f"{verb} {self._source.description}", len(self._splits)
        for done, split in enumerate(splits):
            self._on_progress(label, done, total)
            yield split
        self._on_progress(label, total, total)


async def _store(
    session: Session, lease_id: str, schema: pa.Schema, chunks: Iterable[Iterable[pa.RecordBatch]]
) -> TableVersion:
    writer = PlainWriter(session.dfs, lease_id, schema, UNNAMED, roll_over=False)
    try:
        for batches in chunks:
            async for batch in each_in_thread(iter(batches)):
                await writer.write(batch)
            await writer.end_chunk()
        written = await writer.finish()
    except BaseException:
        await writer.abort()
        raise
    return await commit_chunks(session, lease_id, UNNAMED, schema, written)
