"""What a window can compute, and over which records."""

from collections.abc import Sequence

import pyarrow as pa

from gridbatch.model.errors import SchemaError, UsageError
from gridbatch.model.values import value
from gridbatch.ops.aggregate.functions import Aggregation, states_of
from gridbatch.ops.aggregate.streams import result_schema
from gridbatch.ops.window.offsets import Offset, check_offset

RANKINGS = {
    "row_number": pa.int64(),
    "rank": pa.int64(),
    "dense_rank": pa.int64(),
    "ntile": pa.int64(),
    "percent_rank": pa.float64(),
    "cume_dist": pa.float64(),
}
SHIFTS = {"lag": -1, "lead": 1}
PICKS = ("first_value", "last_value", "nth_value", *SHIFTS)
"""These take one record's value, null or not. The aggregates `first` and `last` skip nulls."""


@value
class Frame:
    """Offsets from a record, where those before it in the order are negative. Both ends count."""

    start: Offset | None = None
    end: Offset | None = None
    by_value: bool = False
    """They are in the value of the one order field. Only 0, which takes in a record's ties, serves
    for any number of fields of any type."""

    @property
    def is_whole(self) -> bool:
        return self.start is None and self.end is None


@value
class WindowFunction:
    """One new field. `function` is one of RANKINGS or PICKS, or that of an `Aggregation`."""

    name: str
    function: str
    field: str | None = None
    other: str | None = None
    """As in `Aggregation`. For PICKS, a field like `field` that stands in for a missing record."""
    fraction: float | None = None
    n: int = 1
    """How far `lag` and `lead` look, which `nth_value`, or how many parts `ntile` makes."""
    frame: Frame = Frame()
    """RANKINGS and SHIFTS have no use for it."""

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(name for name in (self.field, self.other) if name is not None)

    @property
    def aggregation(self) -> Aggregation | None:
        if self.function in RANKINGS or self.function in PICKS:
            return None
        return Aggregation(
            self.name, self.function, self.field, self.other, self.fraction, "window"
        )

    @property
    def needs_all_values(self) -> bool:
        """Whether partial results of its frame cannot be merged."""
        return self.aggregation is not None and bool(states_of([self.aggregation])[1])

    @property
    def observes_ties(self) -> bool:
        """Whether it matters in which order tied records come."""
        if self.aggregation is None:
            return self.function in ("row_number", "ntile", *PICKS)
        return self.aggregation.observes_order or not (self.frame.by_value or self.frame.is_whole)

    def result_type(self, schema: pa.Schema) -> pa.DataType:
        if self.aggregation is not None:
            return result_schema(schema, (), [self.aggregation]).field(0).type
        if self.n < 1 and self.function not in SHIFTS:
            raise UsageError(f"window: {self.function} needs a number of 1 or more, not {self.n}.")
        if self.function in RANKINGS:
            return RANKINGS[self.function]
        kinds = {schema.field(name).type for name in self.fields} - {pa.null()}
        if len(kinds) > 1:
            raise SchemaError(
                f"window: {self.name!r} has the type {schema.field(self.field).type}, but its"
                f" default has the type {schema.field(self.other).type}."
            )
        return kinds.pop() if kinds else pa.null()


@value
class Windowing:
    """Functions over the records of each key, in one order."""

    functions: tuple[WindowFunction, ...]
    by: tuple[str, ...] = ()
    order_by: tuple[str, ...] = ()
    descending: tuple[bool, ...] = ()

    def frame_of(self, function: WindowFunction) -> Frame:
        if function.function in SHIFTS:
            rows = SHIFTS[function.function] * function.n
            return Frame(rows, rows)
        all_tie = function.frame.by_value and not self.order_by
        return Frame() if all_tie or function.function in RANKINGS else function.frame

    @property
    def fields_compared(self) -> tuple[str, ...]:
        """The fields that are read of the records around a record."""
        read = (name for function in self.functions for name in function.fields)
        return tuple(dict.fromkeys((*self.order_by, *read)))

    def result_schema(self, schema: pa.Schema) -> pa.Schema:
        """The given fields, then the new ones."""
        fields = {field.name: field for field in schema}
        for function in self.functions:
            if function.name in fields:
                raise SchemaError(f"window: there is already a field named {function.name!r}.")
            if function.frame.by_value:
                _check_offsets(function.frame, self.order_by, schema)
            fields[function.name] = pa.field(function.name, function.result_type(schema))
        return pa.schema(fields.values())


def _check_offsets(frame: Frame, order_by: Sequence[str], schema: pa.Schema) -> None:
    for offset in (frame.start, frame.end):
        if offset:
            if len(order_by) != 1:
                raise UsageError(
                    f"window: a frame by value needs one field to order by, not {len(order_by)}."
                )
            check_offset(offset, schema.field(order_by[0]), "window")
