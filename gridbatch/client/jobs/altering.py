"""Changing a table's fields and settings, which takes a commit and no job."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from gridbatch.client import arguments
from gridbatch.client.jobs.running import temporary_lease
from gridbatch.client.session import Session
from gridbatch.columns.keys.kinds import check_keys
from gridbatch.columns.types.schemas import as_schema
from gridbatch.columns.types.widening import holds_every
from gridbatch.execution.task import dump_schema, load_schema
from gridbatch.model.errors import ConflictError, SchemaError, UsageError, unknown_field
from gridbatch.model.ids import new_id
from gridbatch.model.tables import (
    DEFAULT_PARTITIONER,
    Commit,
    Reshape,
    SaveMode,
    TableChange,
    TableVersion,
    Target,
)
from gridbatch.model.values import value
from gridbatch.storage.segments.statistics import field_ranges

_MAX_TICKS = 2**63 - 1


@value
class Alteration:
    """Done in the order of its fields, so `types` goes by the new names."""

    drop: tuple[str, ...]
    rename: Mapping[str, str]
    add: pa.Schema
    types: pa.Schema

    @classmethod
    def of(cls, add: Any, drop: Any, rename: Any, types: Any) -> "Alteration":
        rename = {} if rename is None else rename
        if not isinstance(rename, Mapping) or not all(
            isinstance(name, str) for pair in rename.items() for name in pair
        ):
            raise UsageError(f"alter: rename maps old names to new ones, and is not {rename!r}.")
        schemas = (as_schema({} if each is None else each) for each in (add, types))
        return cls(arguments.optional_field_names(drop, "drop", "alter"), rename, *schemas)


async def alter(
    session: Session, name: str, wanted: Alteration, keep: object, replicas: object
) -> None:
    keep_seconds = arguments.optional_duration(keep, "keep", "alter")
    num_replicas = arguments.optional_count(replicas, "replicas", "alter")
    async with temporary_lease(session) as lease_id:
        while True:
            table = await session.dfs.pin(name, lease_id)
            reshape = _reshape(table, wanted)
            # As an append of nothing, it need not be done again for every change that it races.
            target = Target.of(table, SaveMode.EDIT if wanted.types else SaveMode.APPEND)
            target = replace(
                target,
                replicas=num_replicas,
                reshape=reshape,
                keep_seconds=keep_seconds,
                operation="alter",
            )
            with contextlib.suppress(ConflictError):
                change = TableChange(target, table.schema, ())
                await session.dfs.commit(Commit(new_id(), lease_id, (change,)))
                return


def _reshape(table: TableVersion, wanted: Alteration) -> Reshape | None:
    old = load_schema(table.schema)
    placing = table.layout.index + table.layout.order_by if table.layout else ()
    for name in wanted.drop:
        if name not in old.names:
            raise unknown_field(name, old.names, "alter")
        if name in placing:
            raise SchemaError(
                f"alter: {name!r} cannot be dropped, because {table.name!r} is indexed or ordered"
                " by it. Save the table anew with another layout."
            )
    kept = [name for name in old.names if name not in wanted.drop]
    for name in (name for name in wanted.rename if name not in kept):
        raise unknown_field(name, kept, "alter")
    names = (*(wanted.rename.get(name, name) for name in kept), *wanted.add.names)
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise SchemaError(f"alter: {table.name!r} would have two fields named {name!r}.")
    if old.names and not names:
        raise SchemaError("alter: no field would be left.")
    sources = (*kept, *[None] * len(wanted.add))
    types = dict(
        zip(names, [*(old.field(name).type for name in kept), *wanted.add.types], strict=True)
    )
    for field in wanted.types:
        if field.name not in types:
            raise unknown_field(field.name, names, "alter")
        source = sources[names.index(field.name)]
        _check_widening(table, source, types[field.name], field)
        types[field.name] = field.type
    new = pa.schema(types)
    check_keys(new, [wanted.rename.get(name, name) for name in placing], "alter")
    is_same = new == old and list(sources) == old.names
    return None if is_same else Reshape(tuple(old.names), dump_schema(new), names, sources)


def _check_widening(
    table: TableVersion, source: str | None, old: pa.DataType, new: pa.Field
) -> None:
    layout = table.layout
    if (
        layout
        and layout.partitioner != DEFAULT_PARTITIONER
        and source in layout.index
        and old != new.type
    ):
        raise SchemaError(
            f"alter: the type of {new.name!r} cannot change, because the table's own partition"
            " function takes it."
        )
    if not (holds_every(old, new.type) or _fits_nanoseconds(table, source, old, new.type)):
        raise SchemaError(
            f"alter: types= only widens, and {new.type} does not hold every value of {old}, the"
            f" type of {new.name!r}. Cast the field, and save the table with mode='replace'."
        )


def _fits_nanoseconds(
    table: TableVersion, name: str | None, old: pa.DataType, new: pa.DataType
) -> bool:
    """They reach only 292 years from 1970, so the stored values must be known to be within."""
    if (
        old.id != new.id
        or getattr(new, "unit", None) != "ns"
        or getattr(old, "tz", 0) != getattr(new, "tz", 0)
    ):
        return False
    known = field_ranges(table, [name or ""]).get(name or "")
    if known is None or not known.has_values:
        return known is not None or not table.num_records
    return bool(max(abs(known.low), abs(known.high)) <= _MAX_TICKS)
