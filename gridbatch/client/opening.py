"""A job's inputs: pinning its tables and opening its files, as the steps that stand for them."""

from collections.abc import Container, Iterable, Mapping, Sequence

import pyarrow as pa

from gridbatch.client.background import in_thread
from gridbatch.client.pipes import paths_with_pipes_copied
from gridbatch.client.session import Session
from gridbatch.formats.opening import open_source
from gridbatch.model.tables import PLAIN_CHUNK_BYTES, TableVersion
from gridbatch.model.units import MIB
from gridbatch.plan.logical.calls import RawRead
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.sources import OpenSource, PinnedTable, Read, Scan
from gridbatch.plan.logical.unknown import Open, has_no_types
from gridbatch.plan.mentions import names_mentioned
from gridbatch.plan.steps import Files, Lazy, Leaf, Spooled, Step, Stored, Verb, given
from gridbatch.plan.verbs.calls import output

_MIN_SPLIT_BYTES = 2 * MIB
_SPLITS_WANTED = 16


class Inputs:
    def __init__(self, session: Session, lease_id: str) -> None:
        self._session, self._lease_id = session, lease_id
        self._pinned: dict[str | int, PinnedTable] = {}
        self.tables: list[TableVersion] = []
        self.steps: dict[Leaf, Step] = {}
        self.sources: dict[Leaf, OpenSource] = {}
        self.rejects: dict[Leaf, Leaf] = {}
        """For each input that keeps its bad rows, the leaf that stands for those."""

    async def pin(self, leaf: Stored) -> None:
        dfs, table = self._session.dfs, leaf.table
        key = table if isinstance(table, str) else id(table)
        if key not in self._pinned:
            if isinstance(table, str):
                table = await dfs.pin(table, self._lease_id)
            else:
                await dfs.hold(table, self._lease_id)
            self._pinned[key] = self.add_table(table)
        self.steps[leaf] = Step(given(scan(self._pinned[key])))

    def add_table(self, table: TableVersion, source: OpenSource | None = None) -> PinnedTable:
        self.tables.append(table)
        return PinnedTable(table, len(self.tables) - 1, self._session.default_chunks, source)

    async def open(
        self,
        steps: Sequence[Lazy],
        table_types: Mapping[Lazy, pa.Schema],
        filling_chunks: Container[Lazy],
    ) -> None:
        """`table_types` has, for each input that is appended to a table, that table's types."""
        leaves = [step for step in steps if isinstance(step, Files | Spooled)]

        def open_all() -> None:
            named = (
                names_mentioned(steps) if any(isinstance(each, Files) for each in leaves) else ()
            )
            for leaf in leaves:
                opened = self._opened(leaf, table_types.get(leaf), named, leaf in filling_chunks)
                self._add_source(leaf, opened)

        if leaves:
            await in_thread(open_all)

    def _opened(
        self,
        leaf: Files | Spooled,
        table_types: pa.Schema | None,
        named_fields: Iterable[str],
        fills_chunks: bool,
    ) -> OpenSource:
        """Splits depend on the input alone, so that the result is the same on any cluster. They
        are small enough to keep the slots busy, unless they will be stored just as they are."""
        session = self._session
        if isinstance(leaf, Spooled):
            source = leaf.source
        else:
            source = open_source(
                paths_with_pipes_copied(session, leaf),
                scratch_dir=session.scratch_dir,
                table_types=table_types,
                named_fields=named_fields,
                keep_rejects=leaf.rejects_table is not None,
                **leaf.options,
            )
        split_bytes = max(_MIN_SPLIT_BYTES, -(-source.num_bytes // _SPLITS_WANTED))
        splits = source.splits(
            PLAIN_CHUNK_BYTES if fills_chunks else min(PLAIN_CHUNK_BYTES, split_bytes)
        )
        needs_upload = source.is_local and session.settings.address is not None
        return OpenSource(source, splits, session.default_chunks, needs_upload)

    def _add_source(self, leaf: Leaf, opened: OpenSource) -> None:
        self.sources[leaf] = opened
        schema = opened.source.schema
        if schema is not None and not opened.source.keeps_rejects:
            read = Read(schema, opened)
            self.steps[leaf] = Step(given(read if schema.names else Open(read)))
            return
        raw = Step(given(RawRead(opened)))
        self.steps[leaf] = Step(Verb(output, (0,)), (raw,))
        if opened.source.keeps_rejects:
            self.rejects[leaf] = Leaf()
            self.steps[self.rejects[leaf]] = Step(Verb(output, (1,)), (raw,))


def scan(table: PinnedTable) -> Node:
    whole = Scan(table.schema, table)
    return Open(whole) if has_unknown_schema(table.version, table.schema) else whole


def has_unknown_schema(table: TableVersion, schema: pa.Schema) -> bool:
    return not table.num_records and has_no_types(schema)
