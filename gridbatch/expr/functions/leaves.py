"""Fields and constants. The binder and the evaluator look these up themselves."""

from typing import Any, NoReturn

from gridbatch.expr.function import Function, never
from gridbatch.expr.spelling import leaf, show_constant


def _looked_up(*arguments: Any) -> NoReturn:
    raise AssertionError("A leaf is not computed.")


FUNCTIONS = (
    Function(
        "field",
        leaf,
        _looked_up,
        _looked_up,
        never,
        show=lambda name: name if name.isidentifier() else f"field({name!r})",
    ),
    Function(
        "literal",
        leaf,
        lambda operands, value: ((), value.type, value),
        _looked_up,
        never,
        show=lambda value: show_constant(value[0]),
    ),
)
