"""An append that streams from the client straight to the data nodes."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from gridbatch.client import arguments
from gridbatch.client.actions.action import action
from gridbatch.client.background import Background, each_in_thread
from gridbatch.client.jobs.preparing import Save, Work, append_destination
from gridbatch.client.jobs.running import run, temporary_lease
from gridbatch.client.jobs.saving import check_commit_id
from gridbatch.client.jobs.uploading import UNNAMED, commit_chunks
from gridbatch.client.session import Session
from gridbatch.columns.types.schemas import conform, normalize_schema, unify
from gridbatch.execution.task import load_schema
from gridbatch.formats.memory import arrow_batches
from gridbatch.model.errors import UsageError
from gridbatch.model.tables import SaveMode
from gridbatch.model.units import MIB
from gridbatch.plan.physical.records import fit_to_table
from gridbatch.plan.steps import Stored
from gridbatch.plan.verbs.saving import check_appendable
from gridbatch.storage.names import check_table_name
from gridbatch.storage.upload import PlainWriter
from gridbatch.udf.results.building import batches_from_dicts

_BATCH_BYTES = 4 * MIB


class WriterCore:
    def __init__(
        self, session: Session, name: str, commit_id: str | None, replicas: int | None
    ) -> None:
        check_table_name(name)
        check_commit_id(commit_id)
        self._session, self._name, self._commit_id = session, name, commit_id
        self._replicas = arguments.optional_count(replicas, "replicas", "writer")
        self._resources = contextlib.AsyncExitStack()
        self._lease_id: str | None = None
        self._writer: PlainWriter | None = None
        self._turn = asyncio.Lock()
        self._has_failed = False

    @property
    def _background(self) -> Background:
        return self._session.background

    async def _open(self) -> None:
        dfs, name = self._session.dfs, self._name
        self._is_taken = self._commit_id is not None and await dfs.has_taken(name, self._commit_id)
        destination = append_destination(name, await dfs.lookup(name), self._replicas)
        self._schema = destination.schema and load_schema(destination.schema)
        # An indexed table's records wait in a plain one, until a job puts them in its layout.
        is_indexed = destination.target.layout is not None
        self._target = (
            replace(UNNAMED, replicas=self._replicas) if is_indexed else destination.target
        )
        self._lease_id = await self._resources.enter_async_context(temporary_lease(self._session))

    @action
    async def write(self, batch: Any) -> None:
        """Add a record batch, a table, a data frame or a list of dicts."""
        if self._lease_id is None:
            raise UsageError("writer: write only inside its `with` block.")
        if self._is_taken:
            return
        async with self._turn:
            is_partly_written = False
            try:
                async for piece in each_in_thread(self._fitted(batch)):
                    self._writer = self._writer or PlainWriter(
                        self._session.dfs, self._lease_id, piece.schema, self._target
                    )
                    is_partly_written |= len(piece) > 0
                    await self._writer.write(piece)
            except BaseException:
                self._has_failed |= is_partly_written
                raise

    async def _close(self, commits: bool) -> None:
        async with self._turn, self._resources:
            lease_id, self._lease_id = self._lease_id, None
            if self._writer is None or lease_id is None:
                return
            if self._has_failed or not commits:
                await self._writer.abort()
            if commits and self._has_failed:
                raise UsageError(
                    f"Nothing was appended to {self._name!r}: a write failed half way."
                )
            if commits:
                await self._commit(self._writer, lease_id)

    async def _commit(self, writer: PlainWriter, lease_id: str) -> None:
        session, target, commit_id = self._session, self._target, self._commit_id
        chunks = await writer.finish()
        if target.name is not None:
            await commit_chunks(session, lease_id, target, self._schema, chunks, commit_id)
            return
        waiting = Stored(await commit_chunks(session, lease_id, target, self._schema, chunks))
        save = Save(waiting, self._name, SaveMode.APPEND, self._replicas)
        work = Work(f"append to {self._name}", [save], commit_id=commit_id, holds_saved=False)
        await run(session, work)

    def _fitted(self, data: Any) -> Iterator[pa.RecordBatch]:
        for batch in _batches_of(data, self._schema is None):
            if self._schema is None:
                self._schema = batch.schema
            check_appendable(tuple(batch.schema.names), self._schema, self._name)
            yield fit_to_table(batch, self._schema, self._name)


def _batches_of(data: Any, sets_schema: bool) -> Iterator[pa.RecordBatch]:
    if hasattr(data, "__arrow_c_stream__"):
        return arrow_batches(data, _BATCH_BYTES)
    if isinstance(data, Mapping | str | bytes) or not isinstance(data, Iterable):
        raise UsageError(
            f"writer: give Arrow data, a data frame or many dicts, not a {type(data).__name__}."
        )
    batches = list(batches_from_dicts(data, _BATCH_BYTES))
    if not sets_schema:
        return iter(batches)
    schema = normalize_schema(unify(batch.schema for batch in batches))
    return (conform(batch, schema) for batch in batches)
