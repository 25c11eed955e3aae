"""What a save asks of the records: the fields and the layout of the table that they go to."""

import pyarrow as pa

from gridbatch.execution.task import load_schema
from gridbatch.model.errors import SchemaError, did_you_mean
from gridbatch.model.tables import DEFAULT_PARTITIONER, Layout, Target
from gridbatch.model.values import value
from gridbatch.plan.arrangement import Names, listed, routes_alike
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Distribute
from gridbatch.plan.logical.records import Conform
from gridbatch.plan.logical.results import Save
from gridbatch.plan.logical.unknown import Open
from gridbatch.plan.physical.planner import flow_of


@value
class Destination:
    target: Target
    """If it has a layout, the records are put in it. A new table takes the one that they have."""
    schema: bytes | None = None
    """That of the table appended to, if there is one."""


def save(source: Node, destination: Destination) -> Node:
    target = destination.target
    if target.layout is not None:
        source = without_needless_distribute(source, target.layout)
    if destination.schema is not None:
        source = conformed(source, load_schema(destination.schema), target.name or "")
    if target.layout is not None:
        source = Distribute(source, target.layout, "append")
    return Save(source, target, target.layout is not None or destination.schema is None)


def conformed(source: Node, schema: pa.Schema, table: str) -> Node:
    names = source.names
    if isinstance(source, Open):
        # Fields that were only asked for hold nothing that an append could lose.
        names = tuple(name for name in names if not pa.types.is_null(source.types[name]))
        for name in schema.names:
            if name not in source.types:
                source = source.with_field(name, "append")
    check_appendable(names, schema, table)
    return Conform(source, schema, table)


def check_appendable(
    fields: Names, schema: pa.Schema, table: str, action: str = "append to"
) -> None:
    known = set(schema.names)
    for name in fields:
        if name not in known:
            error = SchemaError(
                f"Cannot {action} {table!r}: it has no field {name!r}."
                f"{did_you_mean(name, schema.names)} Its fields are: {listed(schema.names)}."
                " To add it, save with new_fields=True (--new-fields on the command line)."
            )
            error.missing_field = name
            raise error


def without_needless_distribute(source: Node, layout: Layout) -> Node:
    """Skip a last Distribute that the append would redo, and whose copies it would copy again."""
    last = source.source if isinstance(source, Open) else source
    if not isinstance(last, Distribute):
        return source
    own = flow_of(last).arrangement.stored_layout()
    if own is None or routes_alike(own, layout):
        return source
    is_custom = [item.partitioner != DEFAULT_PARTITIONER for item in (own, layout)]
    is_redone = own.index == layout.index and own.order_by in ((), layout.order_by)
    return last.source if is_redone and is_custom != [True, False] else source
