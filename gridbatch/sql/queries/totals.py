"""Collecting the engine's aggregations that one grouping needs."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from gridbatch.expr.bound import Bound, column
from gridbatch.ops.aggregate.streams import Aggregation, result_schema
from gridbatch.sql.queries.rows import Rows, short_name
from gridbatch.sql.scalars.calling import call


class Totals:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._wanted: dict[tuple[object, ...], tuple[Aggregation, list[Bound], Bound]] = {}

    def __call__(
        self,
        function: str,
        value: Bound | None = None,
        other: Bound | None = None,
        fraction: float | None = None,
    ) -> Bound:
        """The result, as it will be once the rows are grouped."""
        key = (function, value, other, fraction)
        if key not in self._wanted:
            operands = [each for each in (value, other) if each is not None]
            names = [short_name(each) + "'" * n for n, each in enumerate(operands)]
            name = self._rows.context.fresh(f"{function}({', '.join(names) or '*'})")
            aggregation = _of_fields(Aggregation(name, function, None, None, fraction), names)
            schema = pa.schema(zip(names, (each.type for each in operands), strict=True))
            result = column(name, result_schema(schema, (), [aggregation]).types[0])
            self._wanted[key] = aggregation, operands, result
        result = self._wanted[key][2]
        # For an outer record with no group, a join leaves a null.
        is_joined_count = self._rows.outer and function in ("count", "count_distinct")
        return call("coalesce", result, 0) if is_joined_count else result

    def aggregations(self) -> list[Aggregation]:
        """Also adds their operands to the rows."""
        operands = [each for _, values, _ in self._wanted.values() for each in values]
        names = dict(zip(operands, self._rows.names_of(operands), strict=True))
        return [
            _of_fields(aggregation, [names[each] for each in values])
            for aggregation, values, _ in self._wanted.values()
        ]

    def attach_to(self, outer: Rows) -> None:
        """Give each outer record the totals of its own rows."""
        self._rows.aggregate((), self.aggregations())
        outer.join(self._rows, "left" if self._rows.links else "inner")


def _of_fields(aggregation: Aggregation, names: Sequence[str]) -> Aggregation:
    field, other, *_ = (*names, None, None)
    return replace(aggregation, field=field, other=other)
