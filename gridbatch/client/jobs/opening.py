"""A job's inputs: pinning its tables and opening its files, as the steps that stand for them."""

from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from gridbatch.client.background import interruptibly
from gridbatch.client.jobs.pipes import paths_with_pipes_copied
from gridbatch.client.session import Session
from gridbatch.connectors.external import ExternalInput
from gridbatch.connectors.opening import open_input
from gridbatch.model.errors import SchemaError
from gridbatch.model.graph import Pin
from gridbatch.model.tables import PLAIN_CHUNK_BYTES, TableVersion
from gridbatch.model.units import MIB
from gridbatch.plan.logical.calls import RawRead
from gridbatch.plan.logical.changes import Changes, Present
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.sources import OpenSource, PinnedTable, Read
from gridbatch.plan.logical.unknown import Open
from gridbatch.plan.mentions import names_mentioned
from gridbatch.plan.replanning import PinUse, scan
from gridbatch.plan.steps import (
    Between,
    Changed,
    Files,
    Lazy,
    Leaf,
    Past,
    Spooled,
    Step,
    Stored,
    Verb,
    given,
)
from gridbatch.plan.verbs.calls import output

_MIN_SPLIT_BYTES = 2 * MIB
_SPLITS_WANTED = 16
_PinKey = tuple[str, bool]


class Inputs:
    def __init__(self, session: Session, lease_id: str, job_dir: Path | None) -> None:
        """Without a `job_dir`, the plan is only looked at, and no database runs its query."""
        self._session, self._lease_id, self._job_dir = session, lease_id, job_dir
        self._held: dict[int, PinnedTable] = {}
        self._keys: dict[Leaf, _PinKey] = {}
        self._pins: dict[_PinKey, Pin] = {}
        self._named: dict[_PinKey, tuple[PinnedTable, ...]] = {}
        self._table_names: list[str] = []
        self.tables: list[TableVersion] = []
        self.steps: dict[Leaf, Step] = {}
        self.sources: dict[Leaf, OpenSource] = {}
        self.rejects: dict[Leaf, Leaf] = {}
        """For each input that keeps its bad rows, the leaf that stands for those."""

    async def pin(self, leaf: Stored | Past | Between | Changed) -> None:
        dfs, lease_id = self._session.dfs, self._lease_id
        node: Node
        match leaf:
            case Changed(pin):
                node = Present(pin.name, await self._by_name(leaf, pin))
            case Between(name, since, until):
                sides = await dfs.pin_difference(name, lease_id, since, until)
                node = Changes(self.add_table(sides.before), self.add_table(sides.after))
            case Past(name, version, at_us):
                node = scan(self.add_table(await dfs.pin(name, lease_id, version, at_us)))
            case Stored(str(name), ignores_case):
                if ignores_case:
                    self._table_names = self._table_names or await dfs.tables()
                    name = spelled(name, self._table_names)
                node = scan((await self._by_name(leaf, Pin(name)))[0])
            case Stored(TableVersion() as table):
                if id(table) not in self._held:
                    await dfs.hold(table, lease_id)
                    self._held[id(table)] = self.add_table(table)
                node = scan(self._held[id(table)])
        self.steps[leaf] = Step(given(node))

    async def _by_name(self, leaf: Leaf, pin: Pin) -> tuple[PinnedTable, ...]:
        """All uses of a name get one version, and the strictest of their pins."""
        key = self._keys[leaf] = pin.name, pin.with_history
        if key not in self._named or not (self._named[key] or pin.may_be_absent):
            found = await self._session.dfs.pin_all(pin, self._lease_id)
            self._named[key] = tuple(map(self.add_table, found))
        if key not in self._pins or not pin.may_be_absent:
            self._pins[key] = pin
        return self._named[key]

    def latest(self, pin: Pin) -> TableVersion | None:
        return next((table.version for table in self._named[pin.name, pin.with_history]), None)

    def names(self) -> list[str]:
        """Those of the stored tables and the files, each once."""
        files = (
            s.source.description for leaf, s in self.sources.items() if isinstance(leaf, Files)
        )
        return list(dict.fromkeys([*(table.name for table in self.tables if table.name), *files]))

    def pin_uses(self) -> tuple[tuple[Pin, ...], dict[Leaf, PinUse]]:
        """What to pin again, if the job must be planned again."""
        keys = list(self._pins)
        uses = {
            leaf: PinUse(keys.index(key), isinstance(leaf, Changed))
            for leaf, key in self._keys.items()
        }
        return tuple(self._pins.values()), uses

    def add_table(self, table: TableVersion, source: OpenSource | None = None) -> PinnedTable:
        self.tables.append(table)
        return PinnedTable(
            table,
            len(self.tables) - 1,
            self._session.default_chunks,
            source,
            self._session.slot_memory_bytes,
        )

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

        def interrupt() -> None:
            for leaf in leaves:
                if isinstance(leaf, Files) and isinstance(leaf.paths, ExternalInput):
                    leaf.paths.interrupt()

        if leaves:
            await interruptibly(open_all, interrupt)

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
            source = open_input(
                paths_with_pipes_copied(session, leaf),
                scratch_dir=session.scratch_dir,
                job_dir=self._job_dir,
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
        return OpenSource(
            source, splits, session.default_chunks, needs_upload, session.slot_memory_bytes
        )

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


def spelled(name: str, names: Sequence[str]) -> str:
    """The name of the table that differs from this one only in letter case, if there is one."""
    alike = [each for each in names if each.casefold() == name.casefold()]
    if len(alike) > 1 and name not in alike:
        raise SchemaError(f"The table name {name!r} is ambiguous: it may be {' or '.join(alike)}.")
    return alike[0] if len(alike) == 1 else name
