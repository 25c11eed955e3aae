"""Storing a client's own files on a cluster, as unnamed tables that a job then reads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import TypeVar

import pyarrow as pa

from gridbatch.client.background import each_in_thread, in_thread
from gridbatch.client.jobs.preparing import Prepared
from gridbatch.client.session import Session
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Workspace
from gridbatch.execution.task import dump_schema, subschema
from gridbatch.formats.source import REJECTS_SCHEMA
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Chunk, Commit, SaveMode, TableChange, TableVersion, Target
from gridbatch.model.units import MIB
from gridbatch.plan.binding import bind
from gridbatch.plan.logical.sources import OpenSource, Scan
from gridbatch.plan.physical.outputs import fields_to_read
from gridbatch.plan.rounds import needed_fields, with_unread_fields
from gridbatch.plan.rules import Rule
from gridbatch.plan.steps import Step, given, recipe_of
from gridbatch.storage.upload import PlainWriter

T = TypeVar("T")
UNNAMED = Target(None, SaveMode.CREATE)
_BATCH_BYTES = 4 * MIB

_Chunks = Iterable[Iterable[pa.RecordBatch]]
OnProgress = Callable[[str, int, int], None]
"""Takes what is being done, the steps done, and the steps in all."""


async def upload_inputs(
    session: Session,
    prepared: Prepared,
    rules: Sequence[Rule],
    lease_id: str,
    on_progress: OnProgress,
) -> None:
    """Put scans in the place of the files that only the client can see. Upload only the fields
    that the job needs."""
    inputs = prepared.inputs
    local = {leaf: opened for leaf, opened in inputs.sources.items() if opened.needs_upload}
    if not local:
        return
    recipe, numbers = recipe_of(prepared.ends, inputs.steps)
    binding = bind(recipe, sketches=True)
    needed = needed_fields(recipe, binding, rules)

    async def scan(opened: OpenSource, schema: pa.Schema, chunks: _Chunks) -> Scan:
        return Scan(
            schema, inputs.add_table(await _store(session, lease_id, schema, chunks), opened)
        )

    for leaf, opened in local.items():
        planned = binding.nodes[numbers[leaf]]
        with ExitStack() as spools:
            reading = _Reading(session, opened, spools, on_progress)
            fields = fields_to_read(opened.source, needed.get(planned))
            records = await scan(opened, *await reading.typed_chunks(fields))
            inputs.steps[leaf] = Step(given(with_unread_fields(records, planned.schema)))
            if leaf in inputs.rejects:
                rejects = await scan(opened, REJECTS_SCHEMA, [reading.rejects])
                inputs.steps[inputs.rejects[leaf]] = Step(given(rejects))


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
        self, session: Session, opened: OpenSource, spools: ExitStack, on_progress: OnProgress
    ) -> None:
        self._source, self._splits = opened.source, opened.splits
        self._on_progress = on_progress
        workspace = Workspace(0, _BATCH_BYTES, session.scratch_dir)
        self._raw = spools.enter_context(Spool(workspace))
        self.rejects = spools.enter_context(Spool(workspace))

    async def typed_chunks(self, fields: list[str] | None) -> tuple[pa.Schema, _Chunks]:
        source = self._source
        if source.schema is not None and not source.keeps_rejects:
            readers = (source.read(split, fields, _BATCH_BYTES) for split in self._splits)
            schema = subschema(source.schema, fields or source.schema.names)
            return schema, self._reported("upload", readers)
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
        schema = source.settle(evidence)
        typed = (source.convert(raw, schema) for raw in self._raw)
        return schema, self._reported("upload", (islice(typed, n) for n in batches_per_split))

    def _reported(self, verb: str, splits: Iterable[T]) -> Iterator[T]:
        label, total = f"{verb} {self._source.description}", len(self._splits)
        for done, split in enumerate(splits):
            self._on_progress(label, done, total)
            yield split
        self._on_progress(label, total, total)


async def _store(
    session: Session, lease_id: str, schema: pa.Schema, chunks: _Chunks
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
