"""The names that a program spells out, for inputs that give some fields only when asked."""

import dataclasses
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType

from gridbatch.expr.expression import Expression
from gridbatch.plan.steps import Lazy, Step


def names_mentioned(steps: Iterable[Lazy]) -> set[str]:
    """Any text among the steps' arguments or in their functions' code, field name or not."""
    names: set[str] = set()
    pending: list[object] = [step.verb.arguments for step in steps if isinstance(step, Step)]
    while pending:
        match value := pending.pop():
            case str():
                names.add(value)
            case Expression():
                names |= value.fields()
            case tuple() | Mapping():
                pending += value
            case FunctionType():
                pending.append(value.__code__)
            case CodeType():
                pending += (value.co_consts, value.co_names)
            case _ if type(value).__module__.startswith("gridbatch.") and _has_fields(value):
                pending += vars(value).values()
    return names


def _has_fields(value: object) -> bool:
    return dataclasses.is_dataclass(value) and hasattr(value, "__dict__")
