"""The aggregate functions, and the states from which their results are made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from gridbatch.columns.buffers import as_arrow
from gridbatch.columns.kernels import groups as grouping
from gridbatch.columns.kernels import sums
from gridbatch.columns.kernels.groups import Groups
from gridbatch.columns.keys.kinds import key_kind
from gridbatch.model.errors import SchemaError, UsageError, did_you_mean, unknown_field

_Reduce = Callable[[pa.Array, Groups], pa.Array]
# For each kind of state, how it is made from values and how several are merged into one.
_REDUCTIONS: dict[str, tuple[_Reduce, _Reduce]] = {
    "count": (grouping.count, grouping.add_counts),
    "sum": (sums.add_values, sums.add_totals),
    "min": (grouping.smallest, grouping.smallest),
    "max": (grouping.largest, grouping.largest),
    "first": (grouping.first, grouping.first),
    "last": (grouping.last, grouping.last),
}
_FUNCTIONS = ("count", "count_distinct", "sum", "min", "max", "mean", "first", "last")
_EXAMPLE = '{"n": "count", "total": ("price", "sum")}'


@dataclass(frozen=True)
class State:
    """One column of partial results. A null in it adds nothing to a merge."""

    kind: str
    field: str | None

    @property
    def name(self) -> str:
        return f"<{self.kind}>" if self.field is None else f"<{self.kind} of {self.field}>"

    def of_records(self, records: pa.RecordBatch, groups: Groups) -> pa.Array:
        if self.field is None:
            return as_arrow(groups.size())
        return _REDUCTIONS[self.kind][0](records.column(self.field), groups)

    def of_partials(self, partials: pa.RecordBatch, groups: Groups) -> pa.Array:
        return _REDUCTIONS[self.kind][1](partials.column(self.name), groups)


@dataclass(frozen=True)
class Aggregation:
    """One output field: `function` of `field`, or a count of records if `field` is None."""

    name: str
    function: str
    field: str | None
    other: str | None = None
    """The field by which `arg_min` or `arg_max` chooses."""
    fraction: float | None = None
    """Which `quantile`."""

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(name for name in (self.field, self.other) if name is not None)

    @property
    def observes_order(self) -> bool:
        return self.function in ("first", "last", "list", "arg_min", "arg_max")

    @property
    def states(self) -> tuple[State, ...]:
        kinds = ("sum", "count") if self.function == "mean" else (self.function,)
        return tuple(State(kind, self.field) for kind in kinds)

    def check(self, schema: pa.Schema) -> None:
        if self.field is None:
            return
        if self.field not in schema.names:
            raise unknown_field(self.field, schema.names, "aggregate")
        data_type = schema.field(self.field).type
        if (self.function in ("sum", "mean") and not sums.can_sum(data_type)) or (
            self.function in ("min", "max", "count_distinct") and key_kind(data_type) is None
        ):
            raise SchemaError(f"{self._failure}: the field's type is {data_type}.")

    def result(self, states: pa.RecordBatch) -> pa.Array:
        columns = [states.column(state.name) for state in self.states]
        try:
            if self.function == "mean":
                return sums.final_mean(*columns)
            return sums.final_sum(*columns) if self.function == "sum" else columns[0]
        except OverflowError as error:
            raise SchemaError(
                f"{self._failure}: overflow: {error}. Cast the field to a wider type first."
            ) from error

    @property
    def _failure(self) -> str:
        return f"aggregate: cannot compute {self.name!r}, the {self.function} of {self.field!r}"


def states_of(aggregations: Sequence[Aggregation]) -> tuple[list[State], list[State]]:
    """Return the states that merge, and those of count_distinct, which keep values instead."""
    states = dict.fromkeys(state for aggregation in aggregations for state in aggregation.states)
    return (
        [state for state in states if state.kind in _REDUCTIONS],
        [state for state in states if state.kind not in _REDUCTIONS],
    )


def parse_aggregations(fields_arg: object) -> tuple[Aggregation, ...]:
    """Read the first argument of `Table.aggregate`."""
    if not isinstance(fields_arg, Mapping) or not fields_arg:
        raise UsageError(f"aggregate takes a dict such as {_EXAMPLE}, not {fields_arg!r}.")
    return tuple(_parse(name, request) for name, request in fields_arg.items())


def _parse(name: object, request: object) -> Aggregation:
    match name, request:
        case str(name), "count":
            return Aggregation(name, "count", None)
        case str(name), (str(field), str(function)):
            if function not in _FUNCTIONS:
                raise UsageError(
                    f"aggregate: {name!r} asks for {function!r}, which is not one of"
                    f" {', '.join(_FUNCTIONS)}.{did_you_mean(function, _FUNCTIONS)}"
                    " The field comes first, then the function."
                )
            return Aggregation(name, function, field)
    raise UsageError(
        f'aggregate: cannot read {name!r}: {request!r}. Give a name with "count" or with'
        f" (field, function), as in {_EXAMPLE}."
    )
