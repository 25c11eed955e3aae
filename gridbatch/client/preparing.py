"""From an action to a recipe: opening its inputs, and deciding what each save needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from gridbatch.client.opening import Inputs, has_unknown_schema
from gridbatch.client.session import Session
from gridbatch.execution.task import load_schema
from gridbatch.formats.source import REJECTS_SCHEMA
from gridbatch.model.errors import TableExistsError
from gridbatch.model.tables import SaveMode, TableVersion, Target
from gridbatch.plan.logical.node import Observed
from gridbatch.plan.logical.results import Count, Deliver
from gridbatch.plan.steps import (
    Files,
    Lazy,
    Leaf,
    Recipe,
    Step,
    Stored,
    Verb,
    all_steps,
    files_passed_through,
    recipe_of,
)
from gridbatch.plan.verbs import records, saving
from gridbatch.plan.verbs.saving import Destination

COUNT = Verb(Count, open_inputs=0)
DELIVER = Verb(Deliver, open_inputs=0)
DELIVER_CHUNKS = Verb(Deliver, (Observed.LAYOUT,), open_inputs=0)


@dataclass(frozen=True)
class Save:
    node: Lazy
    name: str | None
    mode: SaveMode = SaveMode.CREATE
    replicas: int | None = None


@dataclass(frozen=True)
class Work:
    """What one job is to do."""

    description: str
    saves: Sequence[Save] = ()
    query: Lazy | None = None
    end_query: Verb = DELIVER
    """Its stage is the job's last."""
    commit_id: str | None = None
    holds_saved: bool = True
    """The saved versions stay readable until the client leaves, so their files stay too."""

    @property
    def has_result(self) -> bool:
        return self.query is not None and self.end_query.make is Deliver


@dataclass(frozen=True)
class Prepared:
    ends: list[Lazy]
    inputs: Inputs

    def recipe(self) -> Recipe:
        return recipe_of(self.ends, self.inputs.steps)[0]


async def prepare(session: Session, work: Work, lease_id: str) -> Prepared:
    present = {save.name: await _check_name(session, save) for save in work.saves}
    inputs = await _open_inputs(session, work, present, lease_id)
    ends: list[Lazy] = [
        _saving(save.node, _destination(save, present[save.name], inputs.tables))
        for save in work.saves
    ]
    rejects: dict[str, list[Leaf]] = {}
    for leaf, bad_rows in inputs.rejects.items():
        assert isinstance(leaf, Files) and leaf.rejects_table is not None
        rejects.setdefault(leaf.rejects_table, []).append(bad_rows)
    ends += [await _saving_rejects(session, name, leaves) for name, leaves in rejects.items()]
    if work.query is not None:
        ends.append(Step(work.end_query, (work.query,)))
    return Prepared(ends, inputs)


def append_destination(name: str, table: TableVersion | None, replicas: int | None) -> Destination:
    if table is None:
        return Destination(Target(name, SaveMode.APPEND, replicas=replicas))
    if has_unknown_schema(table, load_schema(table.schema)):
        # An empty first night must not fix the schema for all the nights after it.
        replicas = replicas or table.replicas
        return Destination(
            Target(name, SaveMode.REPLACE, table.layout, replicas, table.id, table.version)
        )
    return Destination(
        Target(name, SaveMode.APPEND, table.layout, replicas, table.id), table.schema
    )


def _saving(records: Lazy, destination: Destination) -> Step:
    return Step(Verb(saving.save, (destination,), open_inputs=0), (records,))


async def _check_name(session: Session, save: Save) -> TableVersion | None:
    """Look up the table that a save will change, and refuse early what its commit would refuse."""
    table = None if save.name is None else await session.dfs.lookup(save.name)
    if table is not None and save.mode is SaveMode.CREATE:
        raise TableExistsError(
            f"The table {save.name!r} already exists. Save with mode='replace' or mode='append'"
            " (--replace or --append on the command line)."
        )
    return table


def _destination(
    save: Save, present: TableVersion | None, tables_read: Sequence[TableVersion]
) -> Destination:
    if save.mode is SaveMode.APPEND and save.name is not None:
        return append_destination(save.name, present, save.replicas)
    if save.mode is SaveMode.REPLACE and present is not None:
        read = [t for t in tables_read if t.name == save.name or t.id == present.id]
        if read:
            # If the job read several versions, the commit must find none of them outdated.
            oldest = min(read, key=lambda table: (table.id == present.id, table.version))
            return Destination(
                Target(save.name, save.mode, None, save.replicas, oldest.id, oldest.version)
            )
    return Destination(Target(save.name, save.mode, replicas=save.replicas))


async def _open_inputs(
    session: Session, work: Work, present: Mapping[str | None, TableVersion | None], lease_id: str
) -> Inputs:
    steps = all_steps([save.node for save in work.saves] + ([work.query] if work.query else []))
    inputs = Inputs(session, lease_id)
    for step in steps:
        if isinstance(step, Stored):
            await inputs.pin(step)
    saved_as_read = {save.node for save in work.saves if save.name}
    await inputs.open(steps, _types_of_appended_files(work, present), saved_as_read)
    return inputs


def _types_of_appended_files(
    work: Work, present: Mapping[str | None, TableVersion | None]
) -> dict[Lazy, pa.Schema]:
    types: dict[Lazy, pa.Schema] = {}
    for save in work.saves:
        table = present[save.name]
        if save.mode is SaveMode.APPEND and table:
            schema = load_schema(table.schema)
            if has_unknown_schema(table, schema):
                continue
            for files, changed in files_passed_through(save.node):
                types.setdefault(files, pa.schema([f for f in schema if f.name not in changed]))
    return types


async def _saving_rejects(session: Session, name: str, rejects: Sequence[Leaf]) -> Step:
    table = await session.dfs.lookup(name)
    if table is not None and load_schema(table.schema) != REJECTS_SCHEMA:
        raise TableExistsError(f"rejects={name!r} would replace a table that holds other records.")
    every_bad_row = Step(Verb(records.union), tuple(rejects))
    return _saving(every_bad_row, Destination(Target(name, SaveMode.REPLACE)))
