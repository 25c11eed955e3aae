"""A table's builders: plain calls that return a new lazy table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypedDict, Unpack, overload

from gridbatch.client import arguments
from gridbatch.client.arguments import FieldNames, field_names, optional_field_names
from gridbatch.client.background import Background
from gridbatch.client.session import Session
from gridbatch.expr.expression import Expression, as_expression
from gridbatch.model.errors import UsageError
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Layout
from gridbatch.ops.aggregate.streams import parse_aggregations
from gridbatch.plan import columns, functions, joins, keyed, ordering, sequences
from gridbatch.plan.cartesian import cartesian
from gridbatch.plan.flow import without_repeats
from gridbatch.plan.functions import Call
from gridbatch.plan.nodes import Node, Operation, Output
from gridbatch.udf.function import UserFunction
from gridbatch.udf.shipping.packing import pack

Function = Callable[..., Any]
MAX_CHUNKS = 100_000


class FunctionOptions(TypedDict, total=False):
    batch: bool
    schema: Any
    keeps_index: bool


class TableBuilders:
    def __init__(self, session: Session, node: Node) -> None:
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
        call = _call(fn, "map", outputs, options)
        return self._called(call, partial(functions.map_records, call))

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
        model = None if like is None else self._node_of(like, "distribute")
        return self._then(partial(keyed.distribute, layout), like=model)

    def join(
        self,
        other: "TableBuilders",
        fn: Function | None = None,
        *,
        on: FieldNames | None = None,
        right_on: FieldNames | None = None,
        how: str = "inner",
        local: bool = False,
        outputs: Sequence[str] | None = None,
        **options: Unpack[FunctionOptions],
    ) -> Any:
        """Pair the records that have equal keys, and call `fn(x, y)`, if given, on each pair."""
        request = joins.JoinRequest(
            on=optional_field_names(on, "on", "join"),
            right_on=optional_field_names(right_on, "right_on", "join"),
            how=arguments.choice(how, joins.JOIN_KINDS, "how", "join"),
            is_local=arguments.flag(local, "local", "join"),
            call=_optional_call(fn, "join", outputs, options),
        )
        return self._called(
            request.call, partial(joins.join, request), self._node_of(other, "join")
        )

    def cartesian(
        self,
        other: "TableBuilders",
        fn: Function | None = None,
        *,
        outputs: Sequence[str] | None = None,
        **options: Unpack[FunctionOptions],
    ) -> Any:
        """Pair every record with every record of `other`, which is sent to each worker."""
        call = _optional_call(fn, "cartesian", outputs, options)
        return self._called(call, partial(cartesian, call), self._node_of(other, "cartesian"))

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
        call = _call(fn, "recurse", None, {"schema": schema, "keeps_index": keeps_index})
        plan = partial(sequences.recurse, call, *_keys_and_order(by, order_by, "recurse"))
        return self._then(plan, passes_fields=False)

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
        call = _call(fn, "neighbor", outputs, options)
        keys, order = _keys_and_order(by, order_by, "neighbor")
        return self._called(call, partial(sequences.neighbor, call, k, keys, order))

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
        keys, order = _keys_and_order(field_names(by, "by", "group"), order_by, "group")
        call = _call(fn, "group", outputs, options)
        return self._called(call, partial(keyed.group, call, keys, order))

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
        plan = partial(
            keyed.mapreduce,
            UserFunction(mapper, "mapreduce's mapper"),
            None if combiner is None else UserFunction(combiner, "mapreduce's combiner"),
            UserFunction(reducer, "mapreduce's reducer"),
            _routing(chunks, partition, "mapreduce"),
        )
        return self._then(plan, passes_fields=False)

    def sort(self, by: FieldNames, *, descending: bool | Sequence[bool] = False) -> Self:
        """Put the whole table in order. Ties keep their order, and nulls come last."""
        keys = field_names(by, "by", "sort")
        flags = tuple(descending) if isinstance(descending, Iterable) else (descending,) * len(keys)
        if len(flags) != len(keys) or not all(flag in (True, False) for flag in flags):
            raise UsageError(
                f"sort: descending takes True, False or one of them for each of the {len(keys)}"
                f" fields, not {descending!r}."
            )
        return self._then(partial(ordering.sort, keys, tuple(bool(flag) for flag in flags)))

    def aggregate(self, fields: Mapping[str, Any], *, by: FieldNames | None = None) -> Self:
        """Summarise each key, or the table: `{"n": "count", "total": ("price", "sum")}`."""
        keys = optional_field_names(by, "by", "aggregate")
        aggregations = parse_aggregations(fields)
        for aggregation in aggregations:
            if aggregation.name in keys:
                raise UsageError(f"aggregate: {aggregation.name!r} names both a key and a result.")
        return self._then(partial(keyed.aggregate, aggregations, keys), passes_fields=False)

    def duplicates(self, by: FieldNames) -> Self:
        """Keep every record whose key occurs more than once."""
        return self._then(partial(keyed.duplicates, field_names(by, "by", "duplicates")))

    def distinct(self, by: FieldNames | None = None) -> Self:
        """Keep the first record of each key. The default key is the whole record."""
        keys = None if by is None else field_names(by, "by", "distinct")
        return self._then(partial(keyed.distinct, keys))

    def select(self, *fields: FieldNames) -> Self:
        return self._then(partial(columns.select, _listed_fields(fields, "select")))

    def drop(self, *fields: FieldNames) -> Self:
        names = _listed_fields(fields, "drop")
        return self._then(partial(columns.drop, names), changed_fields=names)

    def rename(self, mapping: Mapping[str, str]) -> Self:
        if not isinstance(mapping, Mapping) or not all(
            isinstance(name, str) for pair in mapping.items() for name in pair
        ):
            raise UsageError(f"rename: give a dict of old names to new ones, not {mapping!r}.")
        plan = partial(columns.rename, dict(mapping))
        return self._then(plan, changed_fields=[*mapping, *mapping.values()])

    def filter(self, condition: Expression | Function, *, batch: bool = False) -> Self:
        """Keep the records for which an expression or a function is true."""
        if isinstance(condition, Expression):
            return self._then(partial(columns.filter_by, condition))
        if not callable(condition):
            raise UsageError(
                "filter: give a function, or an expression such as gridbatch.field('x') > 1,"
                f" not {condition!r}."
            )
        call = _call(condition, "filter", None, {"batch": batch})
        return self._then(partial(functions.filter_records, call))

    def derive(self, /, **expressions: Any) -> Self:
        """Add or replace fields. An expression may use those before it."""
        plan = partial(columns.derive, {name: as_expression(e) for name, e in expressions.items()})
        return self._then(plan, changed_fields=expressions)

    def limit(self, n: int) -> Self:
        return self._then(partial(ordering.limit, arguments.count(n, "n", "limit", minimum=0)))

    def union(self, other: "TableBuilders") -> Self:
        """This table's records, then the other's, with fields matched by name."""
        inputs: tuple[Node, ...] = ()
        for node in (self._node, self._node_of(other, "union")):
            # A chain of unions is one union, so that each record is copied once.
            inputs += (
                node.inputs
                if isinstance(node, Operation) and node.plan is ordering.union
                else (node,)
            )
        return self._table(Operation(ordering.union, inputs, passed_inputs=len(inputs)))

    def rechunk(self, n: int) -> Self:
        """Cut the table into `n` chunks of equal length, keeping its order."""
        return self._then(partial(ordering.rechunk, _chunk_count(n, "n", "rechunk")))

    def _table(self, node: Node) -> Self:
        return type(self)(self._session, node)

    def _then(
        self,
        plan: Callable[..., Any],
        *,
        passes_fields: bool = True,
        changed_fields: Iterable[str] = (),
        like: Node | None = None,
    ) -> Self:
        changed = frozenset(changed_fields)
        return self._table(Operation(plan, (self._node,), like, int(passes_fields), changed))

    def _called(
        self, call: Call | None, plan: Callable[..., Any], *others: Node
    ) -> Self | tuple[Self, ...]:
        operation = Operation(plan, (self._node, *others), passed_inputs=int(call is None))
        if call is None or call.function.outputs is None:
            return self._table(operation)
        return tuple(self._table(Output(operation, n)) for n in range(len(call.function.outputs)))

    def _node_of(self, other: object, operator: str) -> Node:
        return node_of(other, self._session, operator)


def node_of(table: object, session: Session, operator: str) -> Node:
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


def _call(
    fn: Function, operator: str, outputs: Sequence[str] | None, options: FunctionOptions
) -> Call:
    _check_options(options, operator)
    names = None if outputs is None else field_names(outputs, "outputs", operator)
    function = UserFunction(fn, operator, options.get("batch", False), options.get("schema"), names)
    return Call(function, options.get("keeps_index", False))


def _optional_call(
    fn: Function | None, operator: str, outputs: Sequence[str] | None, options: FunctionOptions
) -> Call | None:
    if operator == "join" and isinstance(fn, str | list):
        raise UsageError(f"join: the second argument is a function. Give the key as on={fn!r}.")
    if fn is not None:
        return _call(fn, operator, outputs, options)
    _check_options(options, operator)
    if given := [name for name, value in {"outputs": outputs, **options}.items() if value]:
        raise UsageError(f"{operator}: {given[0]}= is an option of a function, and there is none.")
    return None


def _check_options(options: FunctionOptions, operator: str) -> None:
    if unknown := options.keys() - FunctionOptions.__optional_keys__:
        raise UsageError(f"{operator}: there is no option {min(unknown)!r}.")
    for name in ("batch", "keeps_index"):
        arguments.flag(options.get(name, False), name, operator)


def _keys_and_order(
    by: object, order_by: object, operator: str
) -> tuple[tuple[str, ...], tuple[str, ...]]:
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
