"""Carrying out a statement of SQL. Importing this loads the parser."""

from collections.abc import Mapping
from dataclasses import replace

from gridbatch.client.builders.core import TableBuilders
from gridbatch.client.jobs import altering, saving
from gridbatch.client.jobs.opening import spelled
from gridbatch.client.jobs.preparing import COUNT, Change, Work
from gridbatch.client.jobs.running import run
from gridbatch.client.session import Session
from gridbatch.execution.task import load_schema
from gridbatch.model.graph import LAST_STAGE, Pin
from gridbatch.plan.steps import Lazy
from gridbatch.sql.query import Parameters
from gridbatch.sql.statements import (
    Altering,
    Dropping,
    Editing,
    Renaming,
    Saving,
    order_of,
    target_name,
)
from gridbatch.storage.names import check_table_name


async def execute(
    session: Session, text: str, parameters: Parameters, tables: Mapping[str, Lazy]
) -> int:
    name, ignores_case = target_name(text)
    check_table_name(name)
    name = spelled(name, await session.dfs.tables()) if ignores_case else name
    present = await session.dfs.lookup(name)
    schema = None if present is None else load_schema(present.schema)
    match order_of(text, parameters, tables, session.default_chunks, name, schema):
        case Saving(records, mode):
            work = await saving.plan_saves(session, {name: TableBuilders(session, records)}, mode)
            return (await run(session, replace(work, holds_saved=False))).outcome.report.records
        case Editing(operation, edits, verb, counted):
            changes = [Change(Pin(name), verb, edits)]
            work = Work(f"{operation} {name}", (), counted, COUNT, None, False, changes)
            outcome = (await run(session, work)).outcome
            if counted is not None:
                return outcome.report.stages[LAST_STAGE].records
            return sum(table.num_removed for table in outcome.tables if table.name == name)
        case Altering(add, drop, rename, types):
            wanted = altering.Alteration.of(add, drop or None, rename, types)
            await altering.alter(session, name, wanted, None, None)
        case Renaming(new_name):
            check_table_name(new_name)
            await session.dfs.rename(name, new_name)
        case Dropping():
            await session.dfs.drop(name)
            return present.num_records if present else 0
    return 0
