"""The builders that turn records into fields or fields into records, or give a glimpse of them."""

import numbers
import secrets
from collections.abc import Iterable
from typing import Any, Self

import pyarrow as pa

from gridbatch.client import arguments
from gridbatch.client.arguments import FieldNames, field_names, optional_field_names
from gridbatch.client.builders.core import TableBuilders
from gridbatch.expr.expression import Expression
from gridbatch.expr.literals import literal_array
from gridbatch.model.errors import UsageError
from gridbatch.ops.aggregate.streams import parse_aggregations
from gridbatch.plan.logical.reshaping import MAX_PIVOT_FIELDS, Explode, Profile, Sample, Unpivot
from gridbatch.plan.steps import Step, Verb
from gridbatch.plan.verbs import reshaping

_SEED_BITS = 64


class ReshapingBuilders(TableBuilders):
    def explode(self, field: str, *, keep_empty: bool = False) -> Self:
        """Give a record for each item of a list. `keep_empty` gives one with null for no items."""
        name = _one_name(field, "field", "explode")
        keeps_empty = arguments.flag(keep_empty, "keep_empty", "explode")
        return self._passing(Verb(Explode, (name, keeps_empty)), [name])

    def pivot(
        self,
        on: str,
        values: str | Expression,
        *,
        by: FieldNames | None = None,
        aggregate: str | tuple[Any, ...] = "sum",
        names: Iterable[Any] | None = None,
    ) -> Self:
        """Give a record for each key, with a field for each value of `on`, or each of `names`."""
        on, keys = _one_name(on, "on", "pivot"), optional_field_names(by, "by", "pivot")
        if on in keys:
            raise UsageError(f"pivot: {on!r} cannot be both on and part of by.")
        if not isinstance(values, Expression):
            values = _one_name(values, "values", "pivot")
        request = (values, *aggregate) if isinstance(aggregate, tuple) else (values, aggregate)
        table, named = self._with_values_named({f"pivot of {values}": request})
        (aggregation,) = parse_aggregations(named)
        settings = (keys, on, aggregation, None if names is None else _pivot_names(names))
        return self._table(Step(Verb(reshaping.pivot, settings, open_inputs=0), (table,)))

    def unpivot(self, fields: FieldNames, *, name: str = "name", value: str = "value") -> Self:
        """Give a record for each of these fields, with its name and its value."""
        listed = field_names(fields, "fields", "unpivot")
        name, value = _one_name(name, "name", "unpivot"), _one_name(value, "value", "unpivot")
        if name == value:
            raise UsageError(f"unpivot: name and value cannot both be {name!r}.")
        return self._passing(Verb(Unpivot, (listed, name, value)), [*listed, name, value])

    def sample(
        self, n: int | None = None, *, fraction: float | None = None, seed: int | None = None
    ) -> Self:
        """Keep `n` records at random, or each one with the chance `fraction`."""
        if (n is None) == (fraction is None):
            raise UsageError("sample: give either n or fraction=.")
        if n is not None:
            n = arguments.count(n, "n", "sample", minimum=0)
        elif isinstance(fraction, numbers.Real) and 0 <= float(fraction) <= 1:
            fraction = float(fraction)
        else:
            raise UsageError(f"sample: fraction must be a number from 0 to 1, not {fraction!r}.")
        if seed is None:
            return self._then(Sample, n, fraction, secrets.randbits(_SEED_BITS), False)
        if not isinstance(seed, numbers.Integral):
            raise UsageError(f"sample: seed must be a whole number, not {seed!r}.")
        return self._then(Sample, n, fraction, int(seed) % 2**_SEED_BITS, True)

    def profile(self) -> Self:
        """Give a record for each field: its type, nulls, distinct values, range and mean."""
        return self._table(Step(Verb(Profile, open_inputs=0), (self._node,)))


def _one_name(value: object, argument: str, operator: str) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{operator}: {argument} takes one field name, not {value!r}.")
    return value


def _pivot_names(names: object) -> tuple[pa.Array, ...]:
    is_list = isinstance(names, Iterable) and not isinstance(names, str | bytes | set | frozenset)
    listed = list(names) if is_list and isinstance(names, Iterable) else []
    if not listed:
        raise UsageError(
            f"pivot: names takes a list of the values to make fields of, not {names!r}."
        )
    if len(listed) > MAX_PIVOT_FIELDS:
        raise UsageError(f"pivot: names may have {MAX_PIVOT_FIELDS:,} values, not {len(listed):,}.")
    return tuple(map(literal_array, listed))
