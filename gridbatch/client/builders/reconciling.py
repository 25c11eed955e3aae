"""The builders that compare two tables, or hold one to rules."""

import numbers
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Literal, Self, overload

from gridbatch.client import arguments
from gridbatch.client.arguments import FieldNames, field_names, optional_field_names
from gridbatch.client.builders.core import TableBuilders
from gridbatch.expr.expression import Expression
from gridbatch.model.errors import UsageError
from gridbatch.ops.checks import FAILED, UNIQUE
from gridbatch.ops.diff.sameness import Tolerance
from gridbatch.plan.steps import Step, Verb
from gridbatch.plan.verbs import reconciling

Rules = Mapping[str, Expression]
_MAX_TOLERANCE = Decimal("1e38")


class ReconcilingBuilders(TableBuilders):
    def diff(
        self,
        other: TableBuilders,
        on: FieldNames | None = None,
        *,
        tolerance: Mapping[str, float | Decimal | timedelta] | None = None,
    ) -> Self:
        """Give a record for each key that is removed, added, changed or repeated in `other`."""
        if not isinstance(tolerance, Mapping | None):
            raise UsageError(
                f"diff: tolerance takes a dict such as {{'price': 0.01}}, not {tolerance!r}."
            )
        limits = {name: _tolerance(name, limit) for name, limit in (tolerance or {}).items()}
        keys = () if on is None else field_names(on, "on", "diff")
        verb = Verb(reconciling.diff, (keys, limits), open_inputs=2)
        return self._table(Step(verb, (self._node, self._node_of(other, "diff"))))

    @overload
    def check(
        self,
        rules: Rules | None = None,
        *,
        unique: FieldNames | None = None,
        split: Literal[False] = False,
    ) -> Self: ...
    @overload
    def check(
        self, rules: Rules | None = None, *, unique: FieldNames | None = None, split: Literal[True]
    ) -> tuple[Self, Self]: ...
    def check(
        self, rules: Rules | None = None, *, unique: FieldNames | None = None, split: bool = False
    ) -> Self | tuple[Self, Self]:
        """Fail the job if a rule is false or a key repeats. With `split`, give good and bad."""
        keys = optional_field_names(unique, "unique", "check")
        named = _rules({} if rules is None else rules)
        if rules is None and not keys:
            raise UsageError("check: give rules, unique= or both.")
        if keys and UNIQUE in dict(named):
            raise UsageError(f"check: unique= takes the name {UNIQUE!r}. Give the rule another.")
        if not arguments.flag(split, "split", "check"):
            return self._then(reconciling.check, named, keys)
        bad = self._passing(Verb(reconciling.sift, (named, keys, True)), [FAILED.name])
        return self._then(reconciling.sift, named, keys, False), bad


def _rules(rules: object) -> tuple[tuple[str, Expression], ...]:
    if not isinstance(rules, Mapping) or not all(
        isinstance(name, str) and isinstance(rule, Expression) for name, rule in rules.items()
    ):
        raise UsageError(
            "check: rules takes a dict of names and expressions, such as"
            f" {{'positive': gridbatch.field('price') > 0}}, not {rules!r}."
        )
    return tuple(rules.items())


def _tolerance(name: object, limit: object) -> Tolerance:
    if isinstance(limit, timedelta) and limit >= timedelta(0):
        return limit
    if isinstance(limit, numbers.Integral | float | Decimal) and not isinstance(limit, bool):
        number = Decimal(str(limit))
        if number.is_finite() and 0 <= number < _MAX_TOLERANCE:
            return number
    raise UsageError(
        f"diff: the tolerance of {name!r} must be a finite number or a timedelta, of 0 or more,"
        f" not {limit!r}."
    )
