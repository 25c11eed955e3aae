"""From an action to a recipe: opening its inputs, and deciding what each save needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from gridbatch.client.jobs.opening import Inputs
from gridbatch.client.session import Session
from gridbatch.execution.task import load_schema
from gridbatch.formats.source import REJECTS_SCHEMA
from gridbatch.model.errors import TableExistsError
from gridbatch.model.graph import Pin, Replanning
from gridbatch.model.tables import SaveMode, TableVersion, Target
from gridbatch.model.values import value
from gridbatch.plan.logical.node import Node, Observed
from gridbatch.plan.logical.results import Count, Deliver, WriteFiles
from gridbatch.plan.logical.unknown import has_unknown_schema
from gridbatch.plan.replanning import Replanner
from gridbatch.plan.rules import Rule
from gridbatch.plan.steps import (
    Between,
    Changed,
    Entry,
    Files,
    Lazy,
    Leaf,
    Past,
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
_INPUTS_NAMED = 8


@value
class Save:
    node: Lazy
    name: str | None
    mode: SaveMode = SaveMode.CREATE
    replicas: int | None = None
    keep_seconds: float | None = None


@value
class Change:
    """One that is planned on what its table holds, and again if that changes before the commit."""

    table: Pin
    verb: Verb
    """Takes the table's `Present`, and then `records` if there are any."""
    records: Lazy | None = None
    keeps_absent_fields: bool = False


@value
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
    changes: Sequence[Change] = ()

    @property
    def has_result(self) -> bool:
        return self.query is not None and self.end_query.make in (Deliver, WriteFiles)

    def described_with(self, input_names: Sequence[str]) -> str:
        """A job that changes tables is known by those, and any other by what it reads."""
        if self.changes or any(save.name for save in self.saves) or not input_names:
            return self.description
        others = len(input_names) - _INPUTS_NAMED
        more = f" and {others:,} more" if others > 0 else ""
        return f"{self.description} from {', '.join(input_names[:_INPUTS_NAMED])}{more}"


@value
class Prepared:
    ends: list[Lazy]
    inputs: Inputs

    def recipe(self) -> Recipe:
        return recipe_of(self.ends, self.inputs.steps)[0]

    def replanning(
        self, session: Session, rules: Sequence[Rule], pack: Callable[[object], bytes]
    ) -> Replanning | None:
        pins, uses = self.inputs.pin_uses()
        if not any(use.is_changed for use in uses.values()):
            return None
        recipe, numbers = recipe_of(self.ends, self.inputs.steps)
        by_number = {numbers[leaf]: use for leaf, use in uses.items()}
        blank = dict.fromkeys(by_number, Entry(Verb(Node)))  # Their tables need not travel.
        recipe = replace(recipe, entries={**recipe.entries, **blank})
        cluster = session.default_chunks, session.local_slots
        return Replanning(pins, pack(Replanner(recipe, pins, by_number, rules, *cluster)))


async def prepare(
    session: Session, work: Work, lease_id: str, job_dir: Path | None = None
) -> Prepared:
    present = {save.name: await _check_name(session, save) for save in work.saves}
    changes = [
        Step(each.verb, (Changed(each.table), *filter(None, [each.records])))
        for each in work.changes
    ]
    inputs = Inputs(session, lease_id, job_dir)
    await _open_inputs(inputs, work, changes, present)
    ends: list[Lazy] = [
        _saving(save.node, _keeping(save, _destination(save, present[save.name], inputs.tables)))
        for save in work.saves
    ]
    ends += changes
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
    return Destination(replace(Target.of(table, SaveMode.APPEND), replicas=replicas), table.schema)


def _keeping(save: Save, destination: Destination) -> Destination:
    return replace(destination, target=replace(destination.target, keep_seconds=save.keep_seconds))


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
    inputs: Inputs,
    work: Work,
    changes: Sequence[Step],
    present: Mapping[str | None, TableVersion | None],
) -> None:
    roots = [*(save.node for save in work.saves), *changes, *filter(None, [work.query])]
    steps = all_steps(roots)
    for step in steps:
        if isinstance(step, Stored | Past | Between | Changed):
            await inputs.pin(step)
    appends = [(s.node, present[s.name]) for s in work.saves if s.mode is SaveMode.APPEND]
    appends += [(c.records, inputs.latest(c.table)) for c in work.changes if c.records]
    saved_as_read = {save.node for save in work.saves if save.name}
    await inputs.open(steps, _types_of_appended_files(appends), saved_as_read)
    for change in work.changes:
        if change.records and change.keeps_absent_fields:
            for files, changed in files_passed_through(change.records):
                inputs.sources[files].source.warn_of_uneven_files(ignored=changed)


def _types_of_appended_files(
    appends: Sequence[tuple[Lazy, TableVersion | None]],
) -> dict[Lazy, pa.Schema]:
    types: dict[Lazy, pa.Schema] = {}
    for source, table in appends:
        if table and not has_unknown_schema(table, schema := load_schema(table.schema)):
            for files, changed in files_passed_through(source):
                typed = [f for f in schema if f.name not in changed and f.type != pa.null()]
                types.setdefault(files, pa.schema(typed))
    return types


async def _saving_rejects(session: Session, name: str, rejects: Sequence[Leaf]) -> Step:
    table = await session.dfs.lookup(name)
    if table is not None and load_schema(table.schema) != REJECTS_SCHEMA:
        raise TableExistsError(f"rejects={name!r} would replace a table that holds other records.")
    every_bad_row = Step(Verb(records.union), tuple(rejects))
    return _saving(every_bad_row, Destination(Target(name, SaveMode.REPLACE)))
