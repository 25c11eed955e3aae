"""Saving several tables in one job, at most once for each `commit_id`."""

from collections.abc import Mapping

from gridbatch.client import arguments
from gridbatch.client.builders import node_of
from gridbatch.client.preparing import Save, Work
from gridbatch.client.running import run
from gridbatch.client.session import Session
from gridbatch.model.errors import UsageError
from gridbatch.model.tables import SaveMode, TableVersion
from gridbatch.storage.names import check_table_name

Modes = str | Mapping[str, str]
_MODES = ("create", "replace", "append")


async def save(
    session: Session,
    tables: Mapping[str, object],
    mode: Modes,
    commit_id: str | None,
    replicas: int | None,
) -> dict[str, TableVersion]:
    work = await plan_saves(session, tables, mode, commit_id, replicas)
    saved = {table.name: table for table in (await run(session, work)).outcome.tables}
    return {n: saved.get(n) or await session.holdings.pin(n) for n in tables}


async def plan_saves(
    session: Session,
    tables: Mapping[str, object],
    mode: Modes,
    commit_id: str | None,
    replicas: int | None,
) -> Work:
    """Check a save's arguments, and leave out the tables that have taken its `commit_id`."""
    if not isinstance(tables, Mapping) or not tables:
        raise UsageError('save: give the tables by name, as in {"scans": table}.')
    modes = mode if isinstance(mode, Mapping) else dict.fromkeys(tables, mode)
    if strays := [name for name in modes if name not in tables]:
        raise UsageError(f"save: mode names {strays[0]!r}, which is not among the tables to save.")
    check_commit_id(commit_id)
    saves = []
    for name, table in tables.items():
        check_table_name(name)
        table_mode = SaveMode(arguments.choice(modes.get(name, "create"), _MODES, "mode", "save"))
        wanted_replicas = arguments.optional_count(replicas, "replicas", "save")
        node = node_of(table, session, "save")
        if commit_id is None or not await session.dfs.has_taken(name, commit_id):
            saves.append(Save(node, name, table_mode, wanted_replicas))
    return Work(f"save {', '.join(tables)}", saves, commit_id=commit_id)


def check_commit_id(commit_id: object) -> None:
    if commit_id is not None and not (isinstance(commit_id, str) and commit_id):
        raise UsageError(f"commit_id must be some text, such as '2026-03-01', not {commit_id!r}.")
