"""The builders that every table has."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypedDict, Unpack, overload

from gridbatch.client import arguments
from gridbatch.client.arguments import FieldNames, field_names, optional_field_names
from gridbatch.client.background import Background
from gridbatch.client.expression_arguments import with_values_named
from gridbatch.client.session import Session
from gridbatch.expr.expression import Expression, as_expression
from gridbatch.model.errors import UsageError
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Layout
from gridbatch.ops.aggregate.streams import parse_aggregations
from gridbatch.ops.join.matching import FILTERING_JOINS
from gridbatch.plan.arrangement import Names, without_repeats
from gridbatch.plan.logical.calls import (
    Call,
    FilterCall,
    GroupCall,
    MapCall,
    NeighborCall,
    PairsCall,
)
from gridbatch.plan.logical.joins import JOIN_KINDS, Match
from gridbatch.plan.logical.keyed import Aggregate, Duplicates
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.ordering import Distribute, Limit, Rechunk
from gridbatch.plan.steps import Lazy, Step, Verb
from gridbatch.plan.verbs import calls, keys, records
from gridbatch.udf.function import UserFunction
from gridbatch.udf.shipping.packing import pack

Function = Callable[..., Any]
MAX_CHUNKS = 100_000


class FunctionOptions(TypedDict, total=False):
    batch: bool
    schema: Any
    keeps_index: bool


class TableBuilders:
    def __init__(self, session: Session, node: Lazy) -> None:
        self._session = session
        self._node = node

    @property
    def _background(self) -> Background:
        return self._session.background

    @overload
    def map(
        self, fn: Function, *, outputs: None = None, **options: Unpack[FunctionOptions]
    ) -> Self: ...
    @overload
    def map(
        self, fn: Function, *, outputs: Sequence[str], **options: Unpack[FunctionOptions]
    ) -> tuple[Self, ...]: ...
    def map(
        self,
        fn: Function,
        *,
        outputs: Sequence[str] | None = None,
        **options: Unpack[FunctionOptions],
    ) -> Self | tuple[Self, ...]:
        """Call `fn(x)` on each record."""
        call = self._call(fn, "map", outputs, options)
        return self._called(call, Verb(MapCall, (call,)))

    def distribute(
        self,
        by: FieldNames,
        *,
        order_by: FieldNames | None = None,
        chunks: int | None = None,
        partition: Function | None = None,
        like: "TableBuilders | None" = None,
    ) -> Self:
        """Index the table: send each key to a chunk, and sort each chunk by key and `order_by`."""
        if like is not None and (chunks is not None or partition is not None):
            raise UsageError("distribute: like= sets chunks and partition; give it alone.")
        index = field_names(by, "by", "distribute")
        order = without_repeats(index, optional_field_names(order_by, "order_by", "distribute"))
        layout = replace(
            _routing(chunks, partition, "distribute"), index=index, order_by=order[len(index) :]
        )
        if like is None:
            return self._then(Distribute, layout)
        inputs = (self._node, self._node_of(like, "distribute"))
        return self._table(Step(Verb(keys.distribute_like, (layout,)), inputs, passed_inputs=1))

    def join(
        self,
        other: "TableBuilders",
        fn: Function | None = None,
        *,
        on: FieldNames | None = None,
        right_on: FieldNames | None = None,
        how: str = "inner",
        local: bool = False,
        where: Expression | None = None,
        outputs: Sequence[str] | None = None,
        **options: Unpack[FunctionOptions],
    ) -> Any:
        """Pair the records that have equal keys, and call `fn(x, y)`, if given, on each pair."""
        match = Match(
            (
                optional_field_names(on, "on", "join"),
                optional_field_names(right_on, "right_on", "join"),
            ),
            arguments.choice(how, JOIN_KINDS, "how", "join"),
            arguments.flag(local, "local", "join"),
        )
        if not isinstance(where, Expression | None):
            raise UsageError(
                f"join: where takes an expression such as gridbatch.field('x') > 1, not {where!r}."
            )
        has_no_key = where is not None and on is not None and not any(match.keys)
        call = self._optional_call(fn, "join", outputs, options)
        asked = keys.AskedJoin(match, not has_no_key, where)
        return self._paired(self._node_of(other, "join"), asked, call)

    def cartesian(
        self,
        other: "TableBuilders",
        fn: Function | None = None,
        *,
        outputs: Sequence[str] | None = None,
        **options: Unpack[FunctionOptions],
    ) -> Any:
        """Pair every record with every record of `other`, which is sent to each worker."""
        call = self._optional_call(fn, "cartesian", outputs, options)
        return self._paired(self._node_of(other, "cartesian"), keys.AskedJoin(), call)

    def recurse(
        self,
        fn: Function,
        *,
        by: FieldNames | None = None,
        order_by: FieldNames | None = None,
        schema: Any = None,
        keeps_index: bool = False,
    ) -> Self:
        """Merge records with an associative `fn(a, b)` until one is left, or one for each key."""
        call = self._call(fn, "recurse", None, {"schema": schema, "keeps_index": keeps_index})
        verb = Verb(calls.recurse, (call, *_keys_and_order(by, order_by, "recurse")))
        return self._table(_outputs(call, verb, (self._node,))[0])

    def neighbor(
        self,
        k: int,
        fn: Function,
        *,
        by: FieldNames | None = None,
        order_by: FieldNames | None = None,
        outputs: Sequence[str] | None = None,
        **options: Unpack[FunctionOptions],
    ) -> Any:
        """Call `fn(x1, ..., xk)` on every k consecutive records, or on those within each key."""
        k = arguments.count(k, "k", "neighbor")
        call = self._call(fn, "neighbor", outputs, options)
        key, order = _keys_and_order(by, order_by, "neighbor")
        return self._called(call, Verb(NeighborCall, (call, key, order, k)))

    def group(
        self,
        by: FieldNames,
        fn: Function,
        *,
        order_by: FieldNames | None = None,
        outputs: Sequence[str] | None = None,
        **options: Unpack[FunctionOptions],
    ) -> Any:
        """Call `fn(key, records)` once for each key."""
        key, order = _keys_and_order(field_names(by, "by", "group"), order_by, "group")
        call = self._call(fn, "group", outputs, options)
        return self._called(call, Verb(GroupCall, (call, key, order)))

    def mapreduce(
        self,
        mapper: Function,
        reducer: Function,
        *,
        combiner: Function | None = None,
        partition: Function | None = None,
        chunks: int | None = None,
    ) -> Self:
        """`mapper(x)` yields `(key, value)`, and `reducer(key, values)` gives each key's value."""
        mapping = self._call(mapper, "mapreduce's mapper", None, {})
        combining = None if combiner is None else UserFunction(combiner, "mapreduce's combiner")
        reducing = self._call(reducer, "mapreduce's reducer", None, {})
        verb = Verb(calls.reduce, (reducing, _routing(chunks, partition, "mapreduce")))
        pairs = _outputs(mapping, Verb(PairsCall, (mapping, combining)), (self._node,))
        return self._table(_outputs(reducing, verb, pairs)[0])

    def sort(self, by: FieldNames, *, descending: bool | Sequence[bool] = False) -> Self:
        """Put the whole table in order. Ties keep their order, and nulls come last."""
        key = field_names(by, "by", "sort")
        return self._then(keys.sort, key, arguments.directions(descending, len(key), "sort"))

    def aggregate(self, fields: Mapping[str, Any], *, by: FieldNames | None = None) -> Self:
        """Summarise each key, or the table: `{"n": "count", "total": ("price", "sum")}`."""
        key = optional_field_names(by, "by", "aggregate")
        table, named = self._with_values_named(fields)
        aggregations = parse_aggregations(named)
        for aggregation in aggregations:
            if aggregation.name in key:
                raise UsageError(f"aggregate: {aggregation.name!r} names both a key and a result.")
        return self._table(Step(Verb(Aggregate, (key, aggregations), open_inputs=0), (table,)))

    def duplicates(self, by: FieldNames) -> Self:
        """Keep every record whose key occurs more than once."""
        return self._then(Duplicates, field_names(by, "by", "duplicates"))

    def distinct(self, by: FieldNames | None = None) -> Self:
        """Keep the first record of each key. The default key is the whole record."""
        return self._then(keys.distinct, None if by is None else field_names(by, "by", "distinct"))

    def select(self, *fields: FieldNames) -> Self:
        verb = Verb(records.select, (_listed_fields(fields, "select"),), open_inputs=0)
        return self._passing(verb)

    def drop(self, *fields: FieldNames) -> Self:
        names = _listed_fields(fields, "drop")
        return self._passing(Verb(records.drop, (names,)), names)

    def rename(self, mapping: Mapping[str, str]) -> Self:
        if not isinstance(mapping, Mapping) or not all(
            isinstance(name, str) for pair in mapping.items() for name in pair
        ):
            raise UsageError(f"rename: give a dict of old names to new ones, not {mapping!r}.")
        return self._passing(Verb(records.rename, (dict(mapping),)), [*mapping, *mapping.values()])

    def filter(self, condition: Expression | Function, *, batch: bool = False) -> Self:
        """Keep the records for which an expression or a function is true."""
        if isinstance(condition, Expression):
            return self._passing(Verb(records.filter_by, (condition,), chains=True))
        if not callable(condition):
            raise UsageError(
                "filter: give a function, or an expression such as gridbatch.field('x') > 1,"
                f" not {condition!r}."
            )
        return self._then(FilterCall, self._call(condition, "filter", None, {"batch": batch}))

    def derive(self, /, **expressions: Any) -> Self:
        """Add or replace fields. An expression may use those before it."""
        assignments = tuple((name, as_expression(value)) for name, value in expressions.items())
        return self._passing(Verb(records.derive, assignments, chains=True), expressions)

    def limit(self, n: int) -> Self:
        return self._then(Limit, arguments.count(n, "n", "limit", minimum=0))

    def union(self, other: "TableBuilders") -> Self:
        """This table's records, then the other's, with fields matched by name."""
        inputs = (self._node, self._node_of(other, "union"))
        return self._table(Step(Verb(records.union, chains=True), inputs, passed_inputs=2))

    def rechunk(self, n: int) -> Self:
        """Cut the table into `n` chunks of equal length, keeping its order."""
        return self._then(Rechunk, _chunk_count(n, "n", "rechunk"))

    def _table(self, node: Lazy) -> Self:
        return type(self)(self._session, node)

    def _then(self, make: Callable[..., Node], *settings: Any) -> Self:
        return self._passing(Verb(make, settings))

    def _passing(self, verb: Verb, changed_fields: Iterable[str] = ()) -> Self:
        return self._table(Step(verb, (self._node,), 1, frozenset(changed_fields)))

    def _called(self, call: Call, verb: Verb, *others: Lazy, reorders: bool = False) -> Any:
        tables = tuple(map(self._table, _outputs(call, verb, (self._node, *others), reorders)))
        return tables[0] if call.function.outputs is None else tables

    def _paired(self, other: Lazy, asked: keys.AskedJoin, call: Call | None) -> Any:
        how = asked.match.how
        if call is None:
            verb = Verb(keys.join, (asked,), open_inputs=1 if how in FILTERING_JOINS else 2)
            return self._table(Step(verb, (self._node, other), passed_inputs=1))
        # A batch function meets the unmatched records last.
        reorders = call.function.batch and how in ("left", "right", "full")
        return self._called(call, Verb(calls.join_call, (asked, call)), other, reorders=reorders)

    def _with_values_named(self, fields: Any) -> tuple[Lazy, Any]:
        """Derive a field for each expression among the requests, and put its name there."""
        values: dict[str, Expression] = {}
        if isinstance(fields, Mapping):
            fields = {name: with_values_named(request, values) for name, request in fields.items()}
        return (self.derive(**values) if values else self)._node, fields

    def _call(
        self, fn: Function, operator: str, outputs: Sequence[str] | None, options: FunctionOptions
    ) -> Call:
        _check_options(options, operator)
        names = None if outputs is None else field_names(outputs, "outputs", operator)
        batch, schema = options.get("batch", False), options.get("schema")
        function = UserFunction(fn, operator, batch, schema, names)
        return Call(function, options.get("keeps_index", False), self._session.settings.debug)

    def _optional_call(
        self,
        fn: Function | None,
        operator: str,
        outputs: Sequence[str] | None,
        options: FunctionOptions,
    ) -> Call | None:
        if operator == "join" and isinstance(fn, str | list):
            raise UsageError(f"join: the second argument is a function. Give the key as on={fn!r}.")
        if fn is not None:
            return self._call(fn, operator, outputs, options)
        _check_options(options, operator)
        if given := [name for name, value in {"outputs": outputs, **options}.items() if value]:
            raise UsageError(
                f"{operator}: {given[0]}= is an option of a function, and there is none."
            )
        return None

    def _node_of(self, other: object, operator: str) -> Lazy:
        return node_of(other, self._session, operator)


def node_of(table: object, session: Session, operator: str) -> Lazy:
    if not isinstance(table, TableBuilders):
        hint = " Await it first." if hasattr(table, "__await__") else ""
        if hasattr(table, "__arrow_c_stream__"):
            hint = " Pass it through grid.from_arrow() first."
        raise UsageError(
            f"{operator}: expected a gridbatch table, not a {type(table).__name__}.{hint}"
        )
    if table._session is not session:
        raise UsageError(f"{operator}: the table belongs to another connection.")
    return table._node


def _outputs(
    call: Call, verb: Verb, inputs: tuple[Lazy, ...], reorders: bool = False
) -> tuple[Lazy, ...]:
    """The step that calls a function, and then one for each of its outputs."""
    calling = Step(replace(verb, open_inputs=0), inputs)
    numbers = range(len(call.function.outputs or "1"))
    outputs = tuple(Step(Verb(calls.output, (number,)), (calling,)) for number in numbers)
    if not call.keeps_index:
        return outputs
    keeping = Verb(calls.keep_index, (call.function.operator, reorders))
    return tuple(Step(keeping, (output,)) for output in outputs)


def _check_options(options: FunctionOptions, operator: str) -> None:
    if unknown := options.keys() - FunctionOptions.__optional_keys__:
        raise UsageError(f"{operator}: there is no option {min(unknown)!r}.")
    for name in ("batch", "keeps_index"):
        arguments.flag(options.get(name, False), name, operator)


def _keys_and_order(by: object, order_by: object, operator: str) -> tuple[Names, Names]:
    return (
        optional_field_names(by, "by", operator),
        optional_field_names(order_by, "order_by", operator),
    )


def _listed_fields(fields: tuple[FieldNames, ...], operator: str) -> tuple[str, ...]:
    return field_names(fields[0] if len(fields) == 1 else fields, "fields", operator)


def _chunk_count(value: object, argument: str, operator: str) -> int:
    number = arguments.count(value, argument, operator)
    if number > MAX_CHUNKS:
        raise UsageError(f"{operator}: a table has at most {MAX_CHUNKS:,} chunks, not {number:,}.")
    return number


def _routing(chunks: int | None, partition: Function | None, operator: str) -> Layout:
    """A layout with no index yet, and with 0 chunks for the cluster's default."""
    layout = Layout((), (), 0 if chunks is None else _chunk_count(chunks, "chunks", operator))
    if partition is None:
        return layout
    if not callable(partition):
        raise UsageError(f"{operator}: partition must be a function, not {partition!r}.")
    # Packed now, so that the id stands for one behaviour even if its variables change later.
    code = pack(partition, with_lines=False)
    return replace(layout, partitioner=f"function-{new_id()}", partition_code=code)
