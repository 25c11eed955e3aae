"""Steps that work record by record with no user code: select, drop, rename, filter and derive."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gridbatch.columns.keys.hashing import bucket_numbers
from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Step, Task, project
from gridbatch.expr import evaluate
from gridbatch.expr.expression import Expression
from gridbatch.model.errors import SchemaError
from gridbatch.model.tables import DEFAULT_PARTITIONER
from gridbatch.plan.flow import Arrangement, Build, Demand, Flow, Names, without_repeats

# Pairs of literal and field types for which a filter's equality is the equality of keys.
_KEY_FAMILIES = (
    lambda kind: pa.types.is_integer(kind) or pa.types.is_decimal(kind),
    lambda kind: pa.types.is_string(kind) or pa.types.is_large_string(kind),
    lambda kind: pa.types.is_binary(kind) or pa.types.is_large_binary(kind),
    pa.types.is_float64,
    pa.types.is_boolean,
    pa.types.is_date,
    pa.types.is_time,
    pa.types.is_timestamp,
)


def select(names: Names, source: Flow) -> Flow:
    flow = source.requiring(names, "select")

    def build(demand: Demand) -> Step:
        kept = tuple(n for n in names if demand.fields is None or n in demand.fields)
        kept = kept or names[:1]
        return partial(_select, flow.build(demand.just(kept)), kept)

    return _narrowed(flow, "select", build, names, flow.arrangement.keeping(names.__contains__))


def drop(names: Names, source: Flow) -> Flow:
    flow = source.requiring(names, "drop")
    if flow.fields is not None:
        return select(_remaining(flow.fields, names), flow)
    arrangement = flow.arrangement.keeping(lambda name: name not in names)
    return _narrowed(
        flow, "drop", lambda d: partial(_drop, flow.build(d.just(None)), names), None, arrangement
    )


def rename(new_names: Mapping[str, str], source: Flow) -> Flow:
    flow = source.requiring(new_names, "rename")
    old_names = flow.fields
    fields = old_names and _renamed(old_names, new_names)

    def build(demand: Demand) -> Step:
        if old_names is None or demand.fields is None:
            return partial(_rename, flow.build(demand.just(None)), new_names)
        wanted = [name for name in old_names if new_names.get(name, name) in demand.fields]
        return partial(_rename, flow.build(demand.just(wanted)), new_names)

    return _narrowed(flow, "rename", build, fields, flow.arrangement.renamed(new_names))


def filter_by(condition: Expression, source: Flow) -> Flow:
    flow = source.requiring(sorted(condition.fields()), "filter")
    chunk = _only_matching_chunk(flow.arrangement, condition)

    def build(demand: Demand) -> Step:
        demand = demand.plus(condition.fields())
        if chunk is not None:
            demand = replace(demand, only_chunk=chunk)
        return partial(_filter, flow.build(demand), condition)

    if chunk is not None:
        note = f"filter: only chunk {chunk} of {flow.num_chunks} can match, so no other is read"
        flow = flow.in_place(note)
    return _narrowed(flow, "filter", build, flow.fields, flow.arrangement)


def derive(expressions: Mapping[str, Expression], source: Flow) -> Flow:
    used: set[str] = set()
    for position, expression in enumerate(expressions.values()):
        used |= expression.fields().difference(list(expressions)[:position])
    flow = source.requiring(sorted(used), "derive")

    def build(demand: Demand) -> Step:
        passed = None if demand.fields is None else demand.fields.difference(expressions)
        return partial(_derive, flow.build(demand.just(passed).plus(used)), expressions)

    fields = flow.fields and without_repeats(flow.fields, expressions)
    arrangement = flow.arrangement.keeping(lambda name: name not in expressions)
    return _narrowed(flow, "derive", build, fields, arrangement)


def _narrowed(
    flow: Flow, operator: str, build: Build, fields: Names | None, arrangement: Arrangement
) -> Flow:
    return flow.then(
        operator, build, fields=fields, arrangement=arrangement, is_rereadable=flow.is_rereadable
    )


def _only_matching_chunk(known: Arrangement, condition: Expression) -> int | None:
    layout = known.layout
    if not (layout and known.index_types and layout.partitioner == DEFAULT_PARTITIONER):
        return None
    literals = condition.equalities(pa.schema(zip(layout.index, known.index_types, strict=True)))
    for name, kind in zip(layout.index, known.index_types, strict=True):
        if name not in literals:
            return None
        if not any(family(kind) and family(literals[name].type) for family in _KEY_FAMILIES):
            return None
    key = pa.record_batch({name: pa.repeat(literals[name], 1) for name in layout.index})
    return int(bucket_numbers(key, layout.index, layout.num_chunks)[0])


def _remaining(fields: Names, dropped: Names) -> Names:
    if remaining := tuple(name for name in fields if name not in dropped):
        return remaining
    raise SchemaError("drop: no field would be left.")


def _renamed(fields: Names, new_names: Mapping[str, str]) -> Names:
    renamed = tuple(new_names.get(name, name) for name in fields)
    for name, count in Counter(renamed).items():
        if count > 1:
            raise SchemaError(f"rename: there would be {count} fields named {name!r}.")
    return renamed


def _select(source: Step, names: Names, task: Task) -> Stream:
    return project(source(task), names)


def _drop(source: Step, names: Names, task: Task) -> Stream:
    stream = source(task)
    if task.accepts_any_field and set(stream.schema.names) <= set(names):
        return project(stream, ())
    return project(stream, _remaining(tuple(stream.schema.names), names))


def _rename(source: Step, new_names: Mapping[str, str], task: Task) -> Stream:
    stream = source(task)
    names = _renamed(tuple(stream.schema.names), new_names)
    schema = pa.schema(
        [field.with_name(name) for field, name in zip(stream.schema, names, strict=True)]
    )
    return Stream(schema, (batch.rename_columns(names) for batch in stream.batches))


def _filter(source: Step, condition: Expression, task: Task) -> Stream:
    return evaluate.filter_by(source(task), condition)


def _derive(source: Step, expressions: Mapping[str, Expression], task: Task) -> Stream:
    return evaluate.derive(source(task), expressions)
