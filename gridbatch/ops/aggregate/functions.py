"""The aggregate functions, and the states from which their results are made."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import as_arrow
from gridbatch.columns.encodings import decoded
from gridbatch.columns.kernels import groups as grouping
from gridbatch.columns.kernels import statistics, sums
from gridbatch.columns.kernels.groups import Groups
from gridbatch.columns.types.families import KeyKind, key_kind
from gridbatch.model.errors import SchemaError, UsageError, did_you_mean, unknown_field
from gridbatch.model.values import value

_Reduce = Callable[[pa.Array, Groups], pa.Array]
_PICKS: dict[str, _Reduce] = {
    "min": grouping.smallest,
    "max": grouping.largest,
    "first": grouping.first,
    "last": grouping.last,
}
_ARG_PICKS: dict[str, np.ufunc] = {"arg_min": np.minimum, "arg_max": np.maximum}
_MERGES: dict[str, _Reduce] = _PICKS | {
    "count": grouping.add_counts,
    "sum": sums.add_totals,
    "moments": statistics.merge_moments,
}
_WHOLE_GROUP_KINDS = ("count_distinct", "quantile", "list")
_EXAMPLE = '{"n": "count", "total": ("price", "sum")}'


def _is_key(data_type: pa.DataType) -> bool:
    return key_kind(data_type) is not None


def _is_number(data_type: pa.DataType) -> bool:
    return sums.can_sum(data_type) and key_kind(data_type) in (KeyKind.NUMBER, KeyKind.NULL)


def _has_midpoints(data_type: pa.DataType) -> bool:
    return _is_number(data_type) or (pa.types.is_temporal(data_type) and _is_key(data_type))


def _is_flag(data_type: pa.DataType) -> bool:
    return data_type in (pa.bool_(), pa.null())


@value
class _Function:
    kinds: tuple[str, ...]
    """Those of its states."""
    accepts: Callable[[pa.DataType], bool] = lambda _: True
    finish: Callable[..., pa.Array] = lambda state: state
    observes_order: bool = False


_FUNCTIONS = {
    "count": _Function(("count",)),
    "count_distinct": _Function(("count_distinct",), _is_key),
    "sum": _Function(("sum",), sums.can_sum, sums.final_sum),
    "min": _Function(("min",), _is_key),
    "max": _Function(("max",), _is_key),
    "mean": _Function(("sum", "count"), sums.can_sum, sums.final_mean),
    "first": _Function(("first",), observes_order=True),
    "last": _Function(("last",), observes_order=True),
    "median": _Function(("quantile",), _has_midpoints),
    "quantile": _Function(("quantile",), _has_midpoints),
    "stddev": _Function(("moments",), _is_number, lambda s: pc.sqrt(statistics.variance(s))),
    "variance": _Function(("moments",), _is_number, statistics.variance),
    "any": _Function(("max",), _is_flag, lambda state: state.cast(pa.bool_())),
    "all": _Function(("min",), _is_flag, lambda state: state.cast(pa.bool_())),
    "list": _Function(("list",), observes_order=True),
    "arg_min": _Function(("arg_min",), finish=lambda state: state.field(0), observes_order=True),
    "arg_max": _Function(("arg_max",), finish=lambda state: state.field(0), observes_order=True),
}


@value
class State:
    """One column of partial results. A null in it adds nothing to a merge."""

    kind: str
    field: str | None
    other: str | None = None
    fraction: float = 0.5

    @property
    def name(self) -> str:
        return f"<{self.kind} of {self.field!r}, {self.other!r}, {self.fraction}>"

    @property
    def merges(self) -> bool:
        return self.kind not in _WHOLE_GROUP_KINDS

    def of_records(self, records: pa.RecordBatch, groups: Groups, schema: pa.Schema) -> pa.Array:
        """The records may be in cheaper forms of `schema`."""
        if self.field is None:
            return as_arrow(groups.size())
        values, logical = records.column(self.field), schema.field(self.field).type
        if self.kind == "count":
            return grouping.count(values, groups)
        if self.kind == "sum":
            return sums.add_values(values, groups, logical)
        if self.kind == "moments":
            return statistics.moments(values, groups)
        if self.kind in _PICKS:
            return decoded(_PICKS[self.kind](values, groups), logical)
        chosen, key = self._beside_extreme(values, records.column(self.other), groups)
        return _pair(decoded(chosen, logical), decoded(key, schema.field(self.other).type))

    def of_partials(self, partials: pa.RecordBatch, groups: Groups) -> pa.Array:
        states = partials.column(self.name)
        if self.kind in _MERGES:
            return _MERGES[self.kind](states, groups)
        values, keys = states.flatten()
        return _pair(*self._beside_extreme(values, keys, groups))

    def _beside_extreme(self, values: pa.Array, keys: pa.Array, groups: Groups) -> list[pa.Array]:
        rows = grouping.extreme_rows(keys, groups, _ARG_PICKS[self.kind])
        return [gather(values, rows), gather(keys, rows)]


def _pair(values: pa.Array, keys: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([values, keys], ["value", "key"])


@value
class Aggregation:
    """One output field: `function` of `field`, or a count of records if `field` is None."""

    name: str
    function: str
    field: str | None
    other: str | None = None
    """The field by which `arg_min` or `arg_max` chooses."""
    fraction: float | None = None
    """Which `quantile`."""
    operator: str = "aggregate"
    """For messages."""

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(name for name in (self.field, self.other) if name is not None)

    @property
    def observes_order(self) -> bool:
        return _FUNCTIONS[self.function].observes_order

    @property
    def states(self) -> tuple[State, ...]:
        fraction = 0.5 if self.fraction is None else self.fraction
        kinds = _FUNCTIONS[self.function].kinds
        return tuple(State(kind, self.field, self.other, fraction) for kind in kinds)

    def check(self, schema: pa.Schema) -> None:
        for name in self.fields:
            if name not in schema.names:
                raise unknown_field(name, schema.names, "aggregate")
        if self.field is not None:
            data_type = schema.field(self.field).type
            if not _FUNCTIONS[self.function].accepts(data_type):
                raise SchemaError(f"{self._failure}: the field's type is {data_type}.")
        if self.other is not None and not _is_key(data_type := schema.field(self.other).type):
            raise SchemaError(
                f"{self._failure}: {self.other!r} is {data_type}, which has no order."
            )

    def result(self, states: pa.RecordBatch) -> pa.Array:
        try:
            return _FUNCTIONS[self.function].finish(*(states.column(s.name) for s in self.states))
        except OverflowError as error:
            raise SchemaError(
                f"{self._failure}: overflow: {error}. Cast the field to a wider type first."
            ) from error

    @property
    def _failure(self) -> str:
        what = f"{self.name!r}, the {self.function} of {self.field!r}"
        return f"{self.operator}: cannot compute {what}"


def states_of(aggregations: Sequence[Aggregation]) -> tuple[list[State], list[State]]:
    """Return the states that merge, and those that need all of a group's values instead."""
    states = dict.fromkeys(state for aggregation in aggregations for state in aggregation.states)
    return (
        [state for state in states if state.merges],
        [state for state in states if not state.merges],
    )


def can_combine(aggregations: Sequence[Aggregation]) -> bool:
    """Whether partial results can be smaller than records. Not so for a quantile or a list."""
    return all(state.kind == "count_distinct" for state in states_of(aggregations)[1])


def parse_aggregations(fields_arg: object) -> tuple[Aggregation, ...]:
    """Read the first argument of `Table.aggregate`."""
    if not isinstance(fields_arg, Mapping) or not fields_arg:
        raise UsageError(f"aggregate takes a dict such as {_EXAMPLE}, not {fields_arg!r}.")
    return tuple(_parse(name, request) for name, request in fields_arg.items())


def _parse(name: object, request: object) -> Aggregation:
    match name, request:
        case str(name), "count":
            return Aggregation(name, "count", None)
        case str(name), (str(field), "quantile", *rest):
            return Aggregation(name, "quantile", field, fraction=_fraction(name, rest))
        case str(name), (str(field), "arg_min" | "arg_max" as function, *rest):
            if len(rest) != 1 or not isinstance(rest[0], str):
                raise UsageError(
                    f"aggregate: {name!r} needs the field to choose by,"
                    f' as in ("name", "{function}", "price").'
                )
            return Aggregation(name, function, field, other=rest[0])
        case str(name), (str(field), str(function), *rest):
            if function not in _FUNCTIONS:
                raise UsageError(
                    f"aggregate: {name!r} asks for {function!r}, which is not one of"
                    f" {', '.join(_FUNCTIONS)}.{did_you_mean(function, list(_FUNCTIONS))}"
                    " The field comes first, then the function."
                )
            if not rest:
                return Aggregation(name, function, field)
    raise UsageError(
        f'aggregate: cannot read {name!r}: {request!r}. Give a name with "count" or with'
        f" (field, function), as in {_EXAMPLE}."
    )


def _fraction(name: str, given: Sequence[object]) -> float:
    match given:
        case [int() | float() | Decimal() | np.floating() as number] if not isinstance(
            number, bool
        ):
            if 0 <= float(number) <= 1:
                return float(number)
    raise UsageError(
        f'aggregate: {name!r} needs one fraction from 0 to 1, as in ("price", "quantile", 0.9).'
    )
