"""What the engine knows about one function of expressions. `functions/` has the table of them."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from gridbatch.columns.constants import Value
from gridbatch.expr.spelling import Spelling, show_settings
from gridbatch.model.values import value

if TYPE_CHECKING:
    from gridbatch.expr.bound import Bound

Operands = tuple["Bound", ...]
Typing = tuple[Operands, pa.DataType, Any]
"""The operands with their constants coerced, the result's type, and the detail to compute with."""
FAULTS = (pa.ArrowException, ArithmeticError, TypeError, ValueError)
"""What typing and kernels raise. The caller adds the expression and its fields to the message."""


class Scope(Protocol):
    """The batch at hand, for a function that guards its operands."""

    def where(self, is_needed: pa.BooleanArray, operand: "Bound") -> Value:
        """Compute so that only the needed records can fail. The others' values are arbitrary."""

    def cheapest(self, root: "Bound") -> Value:
        """Compute for all records, in whichever form costs least."""


@value
class Function:
    name: str
    spelling: Spelling
    typing: Callable[[Operands, Any], Typing]
    """Checks the operands' types and the detail, once, when the expression is bound."""
    compute: Callable[..., pa.Array]
    """Takes the bound node and a column for each operand."""
    can_fail: Callable[["Bound"], bool] = lambda node: True
    """Whether it may raise on some record, though its operands did not."""
    show: Callable[[Any], str] = show_settings
    """The detail as the user wrote it."""
    is_strict: bool = True
    """A null operand gives null. So `compute` never sees the null type."""
    guards: bool = False
    """`compute` takes the node, a `Scope` and the first operand, and asks for the others."""
    takes_scalars: bool = False
    """A constant comes as a scalar, provided that some operand is a column."""
    takes_short_decimals: bool = False
    """A decimal may come, and be returned, as a decimal64 of the same scale."""


def never(node: "Bound") -> bool:
    return False


def types_of(operands: Sequence["Bound"]) -> tuple[pa.DataType, ...]:
    return tuple(operand.type for operand in operands)


@functools.lru_cache(maxsize=4096)
def probed_type(
    kernel: Callable[..., pa.Array],
    types: tuple[pa.DataType, ...],
    before: tuple[Any, ...] = (),
    after: tuple[Any, ...] = (),
) -> pa.DataType:
    """Run a kernel on no records, between those settings, which also finds its type errors."""
    return kernel(*before, *(pa.nulls(0, data_type) for data_type in types), *after).type


@functools.cache
def function_named(name: str) -> Function:
    # The table's functions build bound nodes, which in turn look their function up here.
    function: Function = importlib.import_module("gridbatch.expr.functions").FUNCTIONS[name]
    return function
