"""Making a function of the table from a kernel and the types that it takes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_arrow, as_numbers
from gridbatch.columns.constants import Value, as_column
from gridbatch.columns.types.families import is_number, is_text
from gridbatch.expr.bound import Bound
from gridbatch.expr.folding import fold_constants
from gridbatch.expr.function import Function, Operands, Typing, types_of
from gridbatch.expr.spelling import called, method


class Takes(NamedTuple):
    """The types that one operand may have."""

    description: str
    matches: Callable[[pa.DataType], bool]


TEXT = Takes("text", is_text)
NUMBER = Takes("a number", is_number)
INTEGER = Takes("an integer", pa.types.is_integer)
_Kernel = Callable[..., pa.Array]


def plain(
    name: str,
    kernel: _Kernel,
    columns: Sequence[Takes],
    settings: Sequence[Takes] = (),
    *,
    gives: pa.DataType | None = None,
    can_fail: bool = False,
    is_method: bool = False,
) -> Function:
    """A function that is null where any operand is.

    The kernel takes an array for each of `columns`, and then a Python value for each of the
    `settings` that is given. Its result is cast to `gives`. Without that, its own type counts, and
    may depend on the settings, which must then be constants.
    """
    count = len(columns)

    def typing(operands: Operands, detail: None) -> Typing:
        for operand, takes in zip(operands, (*columns, *settings), strict=False):
            if operand.type != pa.null() and not takes.matches(operand.type):
                raise TypeError(f"it needs {takes.description} where {operand} is {operand.type}")
        operands = (*operands[:count], *map(fold_constants, operands[count:]))
        constants = [operand.constant for operand in operands[count:]]
        if any(constant is None for constant in constants):
            if gives is None:
                raise TypeError(f"{operands[-1]} must be a constant")
        elif pa.null() not in types_of(operands):
            # On one null record, since Arrow compiles no pattern for none.
            nulls = [pa.nulls(1, operand.type) for operand in operands[:count]]
            probed = _run(kernel, nulls, constants, pa.null())
            return operands, probed.type if gives is None else gives, None
        return operands, pa.null() if gives is None else gives, None

    def compute(node: Bound, *values: Value) -> pa.Array:
        length = next(len(value) for value in values if isinstance(value, pa.Array))
        arrays = [as_column(value, length) for value in values[:count]]
        if all(isinstance(value, pa.Scalar) for value in values[count:]):
            return _run(kernel, arrays, values[count:], node.type).cast(node.type)
        return _by_distinct_settings(kernel, arrays, values[count:], node.type)

    return Function(
        name,
        method(name) if is_method or "." in name else called(name),
        typing,
        compute,
        lambda node: can_fail or any(o.constant is None for o in node.operands[count:]),
        takes_scalars=True,
    )


def _run(
    kernel: _Kernel, arrays: Sequence[pa.Array], settings: Sequence[Any], gives: pa.DataType
) -> pa.Array:
    if not all(setting.is_valid for setting in settings):
        return pa.nulls(len(arrays[0]), gives)
    return kernel(*arrays, *(setting.as_py() for setting in settings))


def _by_distinct_settings(
    kernel: _Kernel, arrays: Sequence[pa.Array], settings: Sequence[Value], gives: pa.DataType
) -> pa.Array:
    """Run the kernel once for the records of each combination of settings."""
    codes = np.stack(
        [
            as_numbers(pc.dictionary_encode(setting, null_encoding="encode").indices)
            for setting in settings
            if isinstance(setting, pa.Array)
        ]
    )
    order = np.lexsort(codes)
    starts = np.flatnonzero(np.diff(codes[:, order], prepend=-1).any(axis=0)).tolist()
    ordered = [array.take(as_arrow(order)) for array in arrays]
    results = [
        _run(
            kernel,
            [array[start:stop] for array in ordered],
            [s[order[start]] if isinstance(s, pa.Array) else s for s in settings],
            gives,
        ).cast(gives)
        for start, stop in zip(starts, [*starts[1:], len(order)], strict=True)
    ]
    return pa.concat_arrays(results).take(as_arrow(np.argsort(order)))
