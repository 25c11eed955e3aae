"""The jobs that delete, update and erase."""

from collections.abc import Mapping
from typing import Any

from gridbatch.client.builders.core import node_of
from gridbatch.client.expression_arguments import condition
from gridbatch.client.jobs.preparing import Change, Work
from gridbatch.client.jobs.running import run
from gridbatch.client.jobs.saving import check_commit_id
from gridbatch.client.session import Session
from gridbatch.expr.constructors import literal
from gridbatch.expr.expression import as_expression
from gridbatch.model.errors import UsageError
from gridbatch.model.graph import Pin
from gridbatch.model.tables import SaveMode
from gridbatch.plan.steps import Verb
from gridbatch.plan.verbs import removing
from gridbatch.storage.names import check_table_name


async def delete(
    session: Session, name: str, where: object, keys: object, commit_id: str | None
) -> int:
    change = _removal(session, Pin(name), where, keys, "delete")
    return await _count_removed(session, change, "delete from", commit_id)


async def update(
    session: Session, name: str, fields: Mapping[str, Any], where: object, commit_id: str | None
) -> int:
    if not (isinstance(fields, Mapping) and fields and all(isinstance(f, str) for f in fields)):
        raise UsageError('update: give the new values by field, as in {"city": "Oslo"}.')
    values = {field: as_expression(value) for field, value in fields.items()}
    chosen = literal(True) if where is None else condition(where, "where", "update")
    change = Change(Pin(name), Verb(removing.update, (values, chosen), open_inputs=0))
    return await _count_removed(session, change, "update", commit_id)


async def erase(session: Session, name: str, where: object, keys: object) -> int:
    check_table_name(name)
    change = _removal(session, Pin(name, with_history=True), where, keys, "erase")
    finished = await run(session, Work(f"erase from {name}", changes=[change]))
    await session.master.forget_records(finished.graph.id)
    return finished.outcome.tables[0].num_removed


def _removal(session: Session, table: Pin, where: object, keys: object, operator: str) -> Change:
    mode = SaveMode.ERASE if table.with_history else SaveMode.EDIT
    if (where is None) == (keys is None):
        raise UsageError(
            f"{operator}: give exactly one of where= and keys=. For every record, give"
            " where=gridbatch.literal(True)."
        )
    if keys is None:
        chosen = condition(where, "where", operator)
        return Change(table, Verb(removing.remove_where, (mode, chosen), open_inputs=0))
    verb = Verb(removing.remove_keys, (mode,), open_inputs=0)
    return Change(table, verb, node_of(keys, session, operator))


async def _count_removed(
    session: Session, change: Change, doing: str, commit_id: str | None
) -> int:
    name = change.table.name
    check_table_name(name)
    check_commit_id(commit_id)
    if commit_id is not None and await session.dfs.has_taken(name, commit_id):
        return 0
    work = Work(f"{doing} {name}", changes=[change], commit_id=commit_id, holds_saved=False)
    tables = (await run(session, work)).outcome.tables
    return sum(table.num_removed for table in tables if table.name == name)
