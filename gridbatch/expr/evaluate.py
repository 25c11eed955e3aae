"""Computing expressions over batches.

A result's type follows from the input's types alone, so a run on no records gives the schema
and finds every type error before any data is read.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import empty_batch, gather
from gridbatch.columns.buffers import Flags, as_arrow, as_flags, null_flags
from gridbatch.columns.kernels.arithmetic import calculate, calculate_with_constant, change_sign
from gridbatch.columns.kernels.comparison import (
    COMPARISONS,
    comparable,
    compare,
    is_among,
    representable,
)
from gridbatch.columns.kernels.conversions import convert, to_common_type
from gridbatch.columns.kernels.substrings import match_substring
from gridbatch.columns.keys.kinds import KeyKind, key_kind
from gridbatch.columns.keys.sort_keys import orderable
from gridbatch.columns.stream import Stream
from gridbatch.expr.expression import Call, Expression
from gridbatch.expr.literals import as_typed
from gridbatch.model.errors import SchemaError, unknown_field

_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MIXING_FUNCTIONS = frozenset({"coalesce", "min_element_wise", "max_element_wise"})


def filter_by(stream: Stream, expression: Expression) -> Stream:
    """Keep the records for which the condition is true, and so drop those where it is null."""
    evaluator = _Evaluator("filter")
    evaluator.condition(expression, empty_batch(stream.schema))

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in stream.batches:
            passes = evaluator.condition(expression, batch)
            yield batch if passes.true_count == len(batch) else batch.filter(passes)

    return Stream(stream.schema, batches())


def derive(stream: Stream, expressions: Mapping[str, Expression]) -> Stream:
    """Set each field in turn, so that a later expression sees the earlier results."""
    evaluator = _Evaluator("derive")

    def extend(batch: pa.RecordBatch) -> pa.RecordBatch:
        for name, expression in expressions.items():
            column = evaluator.column(expression, batch)
            position = batch.schema.get_field_index(name)
            if position < 0:
                batch = batch.append_column(name, column)
            else:
                batch = batch.set_column(position, name, column)
        return batch

    return Stream(extend(empty_batch(stream.schema)).schema, map(extend, stream.batches))


class _Evaluator:
    """Evaluates expressions on batches of one schema, converting each constant only once."""

    def __init__(self, operator: str) -> None:
        self._operator = operator
        self._constants: dict[tuple[int, pa.DataType], pa.Array] = {}

    def condition(self, node: Expression, batch: pa.RecordBatch) -> pa.Array:
        values = self.column(node, batch)
        if key_kind(values.type) not in (KeyKind.BOOLEAN, KeyKind.NULL):
            raise SchemaError(
                f"{self._operator}: {node} is {values.type}, where a condition is needed. Compare"
                " it with something; beside & or |, put each comparison in parentheses."
            )
        return values.cast(pa.bool_())

    def column(self, node: Expression, batch: pa.RecordBatch) -> pa.Array:
        if node.operator == "field":
            if batch.schema.get_field_index(node.detail) < 0:
                raise unknown_field(node.detail, batch.schema.names, self._operator)
            return batch.column(node.detail)
        try:
            return self._compute(node, batch)
        except (pa.ArrowException, ArithmeticError, TypeError, ValueError) as error:
            if isinstance(error, MemoryError):
                raise
            schema = batch.schema
            fields = [f"{f.name!r} is {f.type}" for f in schema if f.name in node.fields()]
            raise SchemaError(
                f"{self._operator}: cannot compute {node}: {str(error).rstrip('.')}."
                + (f" Field {', '.join(fields)}." if fields else "")
            ) from error

    def _compute(self, node: Expression, batch: pa.RecordBatch) -> pa.Array:
        operator, operands = node.operator, node.operands
        match operator:
            case "literal":
                return _repeated(node.detail, len(batch))
            case "&" | "|":
                return self._connect(node, batch)
            case "~":
                return pc.invert(self.condition(operands[0], batch))
            case "negate" | "abs":
                return change_sign(operator, self.column(operands[0], batch))
            case "is_null":
                return self.column(operands[0], batch).is_null()
            case "is_not_null":
                return self.column(operands[0], batch).is_valid()
            case "cast":
                return convert(self.column(operands[0], batch), node.detail, str(operands[0]))
            case "isin":
                return self._is_in(node, self.column(operands[0], batch))
            case "fill_null":
                values = self.column(operands[0], batch)
                fallback = self._where(null_flags(values), self.column, operands[1], batch)
                return pc.coalesce(*self._mixable(operands, [values, fallback]))
            case "call":
                return self._call(node.detail, operands, batch)
            case _ if operator in COMPARISONS:
                return self._compare(operator, operands[0], operands[1], batch)
            case _:
                return self._calculate(operator, operands[0], operands[1], batch)

    def _where(
        self,
        is_needed: Flags,
        evaluate: Callable[[Expression, pa.RecordBatch], pa.Array],
        node: Expression,
        batch: pa.RecordBatch,
    ) -> pa.Array:
        """Evaluate so that only the needed rows can fail, which lets a test guard a division."""
        with contextlib.suppress(SchemaError):
            return evaluate(node, batch)
        positions = np.where(is_needed, np.cumsum(is_needed) - 1, -1)
        return gather(evaluate(node, batch.filter(as_arrow(is_needed))), positions)

    def _connect(self, node: Expression, batch: pa.RecordBatch) -> pa.Array:
        is_and = node.operator == "&"
        result = self.condition(node.operands[0], batch)
        for operand in node.operands[1:]:
            is_open = ~as_flags(pc.invert(result) if is_and else result)
            term = self._where(is_open, self.condition, operand, batch)
            result = (pc.and_kleene if is_and else pc.or_kleene)(result, term)
        return result

    def _calculate(
        self, operator: str, left: Expression, right: Expression, batch: pa.RecordBatch
    ) -> pa.Array:
        if left.operator == "literal" and operator == "+" and left.detail.type == "duration[us]":
            left, right = right, left
        if left.operator == "literal" and right.operator != "literal":
            values = self.column(right, batch)
            return calculate(operator, self._beside(left, values), values)
        values = self.column(left, batch)
        if right.operator != "literal":
            return calculate(operator, values, self.column(right, batch))
        special = calculate_with_constant(operator, values, right.detail[0])
        if special is not None:
            return special
        return calculate(operator, values, self._beside(right, values))

    def _compare(
        self, operator: str, left: Expression, right: Expression, batch: pa.RecordBatch
    ) -> pa.Array:
        if left.operator == "literal":
            operator, left, right = _MIRRORED[operator], right, left
        values = self.column(left, batch)
        if right.operator != "literal" or values.type == pa.null():
            return compare(operator, values, self.column(right, batch))
        values = comparable(values, right.detail.type)
        same_type = self._representable(right.detail, values.type)
        if len(same_type):
            return COMPARISONS[operator](values, same_type[0])
        return compare(operator, values, self._beside(right, values))

    def _is_in(self, node: Expression, values: pa.Array) -> pa.Array:
        if values.type == pa.null():
            return pa.nulls(len(values), pa.bool_())
        found = as_arrow(np.zeros(len(values), np.bool_))
        for constants in node.detail:
            candidates = comparable(values, constants.type)
            wanted = self._representable(constants, candidates.type)
            found = pc.or_(found, is_among(candidates, wanted))
        return pc.and_(found, pc.true_unless_null(values)) if values.null_count else found

    def _call(
        self, call: Call, operands: tuple[Expression, ...], batch: pa.RecordBatch
    ) -> pa.Array:
        arguments: list[Any]
        if call.name == "if_else":
            test = self.condition(operands[0], batch)
            branches = [
                self._where(as_flags(is_taken), self.column, branch, batch)
                for is_taken, branch in zip((test, pc.invert(test)), operands[1:], strict=True)
            ]
            arguments = [test, *self._mixable(operands[1:], branches)]
        elif call.name in _MIXING_FUNCTIONS:
            arguments = self._mixable(operands, [self.column(node, batch) for node in operands])
        else:
            # Some functions, such as list_element, take an argument only as a scalar.
            arguments = [self.column(operands[0], batch)] + [
                node.detail[0] if node.operator == "literal" else self.column(node, batch)
                for node in operands[1:]
            ]
        function = match_substring if call.name == "match_substring" else getattr(pc, call.name)
        try:
            return function(*arguments, *call.settings, **call.options)
        except pa.ArrowNotImplementedError:
            if any(argument.type == pa.null() for argument in arguments):
                return pa.nulls(len(batch))
            raise

    def _mixable(self, nodes: tuple[Expression, ...], columns: list[pa.Array]) -> list[pa.Array]:
        """Give columns one type. A constant that fits the first true column takes its type."""
        pairs = list(zip(nodes, columns, strict=True))
        model = next((column for node, column in pairs if node.operator != "literal"), None)
        if model is not None:
            columns = [self._like(n, model) if n.operator == "literal" else c for n, c in pairs]
        return to_common_type(columns, " or ".join(map(str, nodes)))

    def _like(self, literal: Expression, model: pa.Array) -> pa.Array:
        kind = key_kind(model.type)
        if kind == key_kind(literal.detail.type) and kind not in (None, KeyKind.NULL):
            fitting = self._representable(literal.detail, model.type)
            if len(fitting):
                return _repeated(fitting, len(model))
        return self._beside(literal, model)

    def _beside(self, literal: Expression, other: pa.Array) -> pa.Array:
        """Return a constant as a column to go with `other`."""
        (constant,) = _as_meant(literal.detail, other.type)
        return _repeated(constant, len(other))

    def _representable(self, constants: pa.Array, data_type: pa.DataType) -> pa.Array:
        """Return the constants that the type can hold, in order."""
        key = (id(constants), data_type)
        if key not in self._constants:
            parts = [representable(part, data_type) for part in _as_meant(constants, data_type)]
            joined = pa.concat_arrays(parts)
            self._constants[key] = joined.take(pc.sort_indices(orderable(joined)))
        return self._constants[key]


def _as_meant(constants: pa.Array, beside: pa.DataType) -> tuple[pa.Array, ...]:
    return as_typed(constants) if pa.types.is_decimal(beside) else (constants,)


def _repeated(constant: pa.Array, length: int) -> pa.Array:
    # pa.repeat fails to repeat a list no times.
    return pa.repeat(constant[0], length) if length else constant[:0]
