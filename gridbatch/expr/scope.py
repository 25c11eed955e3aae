"""Computing expressions on one batch.

Between functions a value stays in the cheapest form at hand: a scalar for a constant, a dictionary
for a function of a dictionary, and a decimal64 for a decimal whose values fit one word.
"""

import contextlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from gridbatch.columns.buffers import as_arrow, as_flags, as_numbers
from gridbatch.columns.constants import Value, as_column, scalar
from gridbatch.columns.encodings import decoded, short_form_of
from gridbatch.columns.types.families import is_text
from gridbatch.expr.bound import Bound
from gridbatch.expr.faults import cannot_compute
from gridbatch.expr.function import FAULTS
from gridbatch.model.errors import SchemaError

_MAX_NARROWED_SHARE = 0.2
_MAX_CHEAP_NODES = 8


def repeated_among(roots: Iterable[Bound]) -> frozenset[Bound]:
    """The subexpressions that are needed more than once. Only their values are worth keeping."""
    seen: set[Bound] = set()
    repeated = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node in seen:
            repeated.add(node)
        elif node.operands:
            seen.add(node)
            pending.extend(node.operands)
    return frozenset(repeated)


class BatchScope:
    def __init__(
        self,
        batch: pa.RecordBatch,
        repeated: frozenset[Bound],
        operator: str,
        *,
        may_speculate: bool = True,
    ) -> None:
        """To speculate is to compute a guarded operand for all records, in case none fails."""
        self._batch = batch
        self._repeated = repeated
        self._operator = operator
        self._may_speculate = may_speculate
        self._known: dict[Bound, Value] = {}

    def column(self, node: Bound) -> pa.Array:
        return as_column(_logical(self.cheapest(node), node), len(self._batch))

    def cheap_column(self, node: Bound) -> pa.Array:
        """The cheaper form of `encodings`, if that is at hand, or else the node's own type."""
        value = self.cheapest(node)
        if node.field_name is not None:
            return value
        if isinstance(value, pa.Array) and pa.types.is_decimal64(value.type):
            return value.view(short_form_of(node.type))
        return as_column(_logical(value, node), len(self._batch))

    def where(self, is_needed: pa.BooleanArray, operand: Bound) -> Value:
        """Compute so that only the needed records can fail, which lets a test guard a division."""
        count = is_needed.true_count
        if count == len(self._batch) or not operand.operands:
            return _logical(self.cheapest(operand), operand)
        if not count:
            return scalar(None, operand.type)
        may_speculate = self._may_speculate
        if may_speculate and not self._is_worth_narrowing(operand, count):
            with contextlib.suppress(SchemaError):
                return _logical(self.cheapest(operand), operand)
            # Otherwise each level of nested guards would double the work.
            may_speculate = False
        flags = as_flags(is_needed)
        rows = np.flatnonzero(flags)
        fields = sorted(operand.fields)
        needed = self._batch.select(fields).take(as_arrow(rows)) if fields else self._batch[:count]
        scope = BatchScope(needed, self._repeated, self._operator, may_speculate=may_speculate)
        values = scope.column(operand)
        if values.type == pa.bool_() and not values.null_count:
            flags[rows] = as_flags(values)
            return as_arrow(flags)
        places = np.zeros(len(flags), np.int64)
        places[rows] = np.arange(count)
        return values.take(as_arrow(places, ~flags))

    def _is_worth_narrowing(self, operand: Bound, num_needed: int) -> bool:
        """Picking records costs more than a few steps on numbers, but less than one on text."""
        if operand in self._known or num_needed > len(self._batch) * _MAX_NARROWED_SHARE:
            return False
        types = (self._batch.column(name).type for name in operand.fields)
        return operand.size > _MAX_CHEAP_NODES or any(map(is_text, types))

    def cheapest(self, root: Bound) -> Value:
        if not len(self._batch) and root.field_name is None:
            return pa.nulls(0, root.type)
        values: list[Value] = []
        pending = [(root, False)]
        while pending:
            node, is_ready = pending.pop()
            if is_ready:
                start = len(values) - len(node.unguarded_operands)
                values[start:] = [self._computed(node, values[start:])]
                if node in self._repeated:
                    self._known[node] = values[-1]
            elif not node.operands:
                is_field = node.function == "field"
                values.append(self._batch.column(node.detail) if is_field else node.constant)
            elif node in self._known:
                values.append(self._known[node])
            else:
                pending.append((node, True))
                pending.extend((operand, False) for operand in reversed(node.unguarded_operands))
        return values[0]

    def _computed(self, node: Bound, values: list[Value]) -> Value:
        function, length = node.definition, len(self._batch)
        try:
            if function.guards:
                first = as_column(_logical(values[0], node.operands[0]), length)
                return _extended(function.compute(node, self, first), node)
            if function.is_strict and any(pa.types.is_null(o.type) for o in node.operands):
                return pa.nulls(length, node.type)
            if (result := _on_dictionary(node, values)) is not None:
                return result
            return _apply(node, values, length)
        except FAULTS as error:
            raise cannot_compute(self._operator, str(node), node.operands, error) from error


def _apply(node: Bound, values: list[Value], length: int) -> pa.Array:
    function = node.definition
    arguments = [
        value
        if function.takes_short_decimals and pa.types.is_decimal64(value.type)
        else _logical(value, operand)
        for value, operand in zip(values, node.operands, strict=True)
    ]
    if not function.takes_scalars:
        arguments = [as_column(value, length) for value in arguments]
    elif not any(isinstance(value, pa.Array) for value in arguments):
        arguments[0] = as_column(arguments[0], length)
    return _extended(function.compute(node, *arguments), node)


def _extended(result: pa.Array, node: Bound) -> pa.Array:
    """A function may give the storage of an extension type."""
    is_bare = isinstance(node.type, pa.BaseExtensionType) and result.type != node.type
    return node.type.wrap_array(result) if is_bare else result


def _on_dictionary(node: Bound, values: list[Value]) -> pa.Array | None:
    """Compute a function of one dictionary and constants once for each distinct value."""
    columns = [value for value in values if isinstance(value, pa.Array)]
    if len(columns) != 1 or not isinstance(coded := columns[0], pa.DictionaryArray):
        return None
    entries = coded.dictionary
    if not 0 < len(entries) < len(coded) or (coded.null_count and not node.definition.is_strict):
        return None
    try:
        results = _apply(node, [entries if v is coded else v for v in values], len(entries))
    except (*FAULTS, SchemaError):
        return None  # The value at fault may belong to no record.
    return pa.DictionaryArray.from_arrays(coded.indices, _logical(results, node), safe=False)


def _logical(value: Value, node: Bound) -> Value:
    if isinstance(value, pa.Scalar):
        return value
    is_coded_test = isinstance(value, pa.DictionaryArray) and node.type == pa.bool_()
    if is_coded_test and not (value.null_count or value.dictionary.null_count):
        # NumPy looks flags up in less than half of Arrow's time.
        return as_arrow(as_flags(value.dictionary).take(as_numbers(value.indices)))
    return decoded(value, node.type)
