"""From a lazy plan to stages: pinning tables, opening files, and deciding what each save needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from gridbatch.client.background import in_thread
from gridbatch.client.pipes import paths_with_pipes_copied
from gridbatch.client.session import Session
from gridbatch.execution.task import load_schema
from gridbatch.formats.opening import open_source
from gridbatch.formats.source import REJECTS_SCHEMA
from gridbatch.model.errors import TableExistsError
from gridbatch.model.tables import SaveMode, TableVersion, Target
from gridbatch.plan import reading, results
from gridbatch.plan.flow import Flow
from gridbatch.plan.nodes import Files, Node, Spooled, Stored, files_passed_through, to_flows, walk
from gridbatch.plan.ordering import union
from gridbatch.plan.results import Destination
from gridbatch.plan.stages import Draft, Plan


@dataclass(frozen=True)
class Save:
    node: Node
    name: str | None
    mode: SaveMode = SaveMode.CREATE
    replicas: int | None = None


@dataclass(frozen=True)
class Work:
    """What one job is to do."""

    description: str
    saves: Sequence[Save] = ()
    query: Node | None = None
    end_query: Callable[[Flow], Draft] = results.deliver
    commit_id: str | None = None
    holds_saved: bool = True
    """The saved versions stay readable until the client leaves, so their files stay too."""


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    query_stage: int | None


@dataclass
class _Inputs:
    flows: dict[Node, Flow] = field(default_factory=dict)
    tables_read: list[TableVersion] = field(default_factory=list)
    rejects: dict[str, list[Flow]] = field(default_factory=dict)


async def prepare(session: Session, work: Work, lease_id: str) -> Prepared:
    present = {save.name: await _check_name(session, save) for save in work.saves}
    roots = [save.node for save in work.saves] + ([work.query] if work.query else [])
    inputs = await _open_inputs(session, work, roots, present, lease_id)
    flows = to_flows(roots, inputs.flows)
    drafts = [
        results.save(_destination(save, present[save.name], inputs.tables_read), flow)
        for save, flow in zip(work.saves, flows, strict=False)
    ]
    for name, rejects in inputs.rejects.items():
        drafts.append(await _save_rejects(session, name, rejects))
    query = work.end_query(flows[-1]) if work.query else None
    # At a breakpoint, the user will want to see all of a record.
    plan = Plan(drafts + ([query] if query else []), narrows_records=not session.settings.debug)
    return Prepared(plan, plan.positions[query] if query else None)


def append_destination(name: str, table: TableVersion | None, replicas: int | None) -> Destination:
    if table is None:
        return Destination(Target(name, SaveMode.APPEND, replicas=replicas))
    if reading.has_unknown_schema(table):
        # An empty first night must not fix the schema for all the nights after it.
        replicas = replicas or table.replicas
        return Destination(
            Target(name, SaveMode.REPLACE, table.layout, replicas, table.id, table.version)
        )
    return Destination(
        Target(name, SaveMode.APPEND, table.layout, replicas, table.id), table.schema
    )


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
    session: Session,
    work: Work,
    roots: list[Node],
    present: Mapping[str | None, TableVersion | None],
    lease_id: str,
) -> _Inputs:
    inputs = _Inputs()
    pinned: dict[str, TableVersion] = {}
    table_types = _types_of_appended_files(work, present)
    for node in walk(roots):
        if isinstance(node, Stored):
            if isinstance(node.table, TableVersion):
                table = node.table
                await session.dfs.hold(table, lease_id)
            else:
                table = pinned.get(node.table) or await session.dfs.pin(node.table, lease_id)
                pinned[node.table] = table
            inputs.tables_read.append(table)
            inputs.flows[node] = reading.scan(table, session.default_chunks)
        elif isinstance(node, Files | Spooled):
            is_saved_as_read = any(save.node is node and save.name for save in work.saves)
            inputs.flows[node], rejects = await in_thread(
                _read, session, node, table_types.get(node), is_saved_as_read
            )
            if isinstance(node, Files) and node.rejects_table is not None:
                inputs.rejects.setdefault(node.rejects_table, []).append(rejects)
    return inputs


def _read(
    session: Session, node: Files | Spooled, table_types: pa.Schema | None, fills_chunks: bool
) -> tuple[Flow, Flow]:
    if isinstance(node, Spooled):
        source = node.source
    else:
        source = open_source(
            paths_with_pipes_copied(session, node),
            scratch_dir=session.scratch_dir,
            table_types=table_types,
            keep_rejects=node.rejects_table is not None,
            **node.options,
        )
    is_uploaded = source.is_local and session.settings.address is not None
    return reading.read(
        source, session.default_chunks, is_uploaded=is_uploaded, fills_chunks=fills_chunks
    )


def _types_of_appended_files(
    work: Work, present: Mapping[str | None, TableVersion | None]
) -> dict[Node, pa.Schema]:
    types: dict[Node, pa.Schema] = {}
    for save in work.saves:
        table = present[save.name]
        if save.mode is SaveMode.APPEND and table and not reading.has_unknown_schema(table):
            schema = load_schema(table.schema)
            for files, changed in files_passed_through(save.node):
                types.setdefault(files, pa.schema([f for f in schema if f.name not in changed]))
    return types


async def _save_rejects(session: Session, name: str, rejects: Sequence[Flow]) -> Draft:
    table = await session.dfs.lookup(name)
    if table is not None and load_schema(table.schema) != REJECTS_SCHEMA:
        raise TableExistsError(f"rejects={name!r} would replace a table that holds other records.")
    flow = rejects[0] if len(rejects) == 1 else union(*rejects)
    return results.save(Destination(Target(name, SaveMode.REPLACE)), flow)


async def result_fields(session: Session, node: Node, lease_id: str) -> tuple[str, ...]:
    """Name a lazy table's fields, where that takes no job."""
    inputs = await _open_inputs(session, Work("fields"), [node], {}, lease_id)
    return to_flows([node], inputs.flows)[0].fields or ()
