"""Saving several tables in one job, at most once for each `commit_id`."""

from collections.abc import Callable, Mapping
from typing import Any

from gridbatch.client import arguments
from gridbatch.client.arguments import Duration
from gridbatch.client.builders.core import node_of
from gridbatch.client.jobs.preparing import Change, Save, Work
from gridbatch.client.jobs.running import run
from gridbatch.client.modes import Mode, Replace, Upsert
from gridbatch.client.session import Session
from gridbatch.model.errors import UsageError
from gridbatch.model.graph import Pin
from gridbatch.model.tables import SaveMode, TableVersion
from gridbatch.model.warnings import GridBatchWarning, warn
from gridbatch.plan.logical.node import Node
from gridbatch.plan.steps import Lazy, Verb
from gridbatch.plan.verbs import merging
from gridbatch.storage.names import check_table_name

Modes = Mode | Mapping[str, Mode]
_MODES = ("create", "replace", "append", "upsert")


async def save(
    session: Session, tables: Mapping[str, object], mode: Modes, **options: Any
) -> dict[str, TableVersion]:
    work = await plan_saves(session, tables, mode, **options)
    saved = {table.name: table for table in (await run(session, work)).outcome.tables}
    return {n: saved.get(n) or await session.holdings.pin(n) for n in tables}


async def plan_saves(
    session: Session,
    tables: Mapping[str, object],
    mode: Modes,
    *,
    commit_id: str | None = None,
    replicas: int | None = None,
    new_fields: bool = False,
    keep: Duration | None = None,
    label: str | None = None,
) -> Work:
    """Check a save's arguments, and leave out the tables that have taken its `commit_id`."""
    if not isinstance(tables, Mapping) or not tables:
        raise UsageError('save: give the tables by name, as in {"scans": table}.')
    modes = mode if isinstance(mode, Mapping) else dict.fromkeys(tables, mode)
    if strays := [name for name in modes if name not in tables]:
        raise UsageError(f"save: mode names {strays[0]!r}, which is not among the tables to save.")
    check_commit_id(commit_id)
    if label is not None and not (isinstance(label, str) and label.strip()):
        raise UsageError(f"save: label must be some text, such as 'nightly load', not {label!r}.")
    settings = merging.Saving(
        arguments.flag(new_fields, "new_fields", "save"),
        arguments.optional_count(replicas, "replicas", "save"),
        arguments.optional_duration(keep, "keep", "save"),
    )
    parts, taken = [], []
    for name, table in tables.items():
        check_table_name(name)
        part = _part(name, node_of(table, session, "save"), modes.get(name, "create"), settings)
        if commit_id is not None and await session.dfs.has_taken(name, commit_id):
            taken.append(name)
        else:
            parts.append(part)
    if taken and parts:
        warn(
            GridBatchWarning(
                f"save: {', '.join(map(repr, taken))} took the commit id {commit_id!r} before, so"
                " only the other tables of this save are changed."
            )
        )
    saves = [part for part in parts if isinstance(part, Save)]
    changes = [part for part in parts if isinstance(part, Change)]
    description = label or f"save {', '.join(tables)}"
    return Work(description, saves, commit_id=commit_id, changes=changes)


def _part(name: str, records: Lazy, mode: Mode, settings: merging.Saving) -> Save | Change:
    def change(make: Callable[..., Node], *own: object) -> Change:
        verb = Verb(make, (settings, *own), open_inputs=0)
        return Change(Pin(name, may_be_absent=True), verb, records, make is merging.upsert)

    if isinstance(mode, Replace):
        return change(merging.replace_where, mode.where)
    if not isinstance(mode, Upsert) and arguments.choice(mode, _MODES, "mode", "save") == "upsert":
        mode = Upsert()
    if isinstance(mode, Upsert):
        return change(merging.upsert, mode.on, mode.latest_by, mode.delete_when)
    if mode == "append" and settings.new_fields:
        return change(merging.append)
    return Save(records, name, SaveMode(mode), settings.replicas, settings.keep_seconds)


def check_commit_id(commit_id: object) -> None:
    if commit_id is not None and not (isinstance(commit_id, str) and commit_id):
        raise UsageError(f"commit_id must be some text, such as '2026-03-01', not {commit_id!r}.")
