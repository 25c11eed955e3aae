"""Expressions that are typed against a schema. Planners rewrite them, and executors run them."""

import dataclasses
import functools
import pickle
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

import pyarrow as pa

from gridbatch.columns.constants import constant_array
from gridbatch.expr.function import Function, function_named
from gridbatch.expr.spelling import Text, spell
from gridbatch.expr.trees import bottom_up, flatten, reduce_tree, unflatten
from gridbatch.model.errors import UsageError

MAX_GUARD_DEPTH = 100
"""Evaluation recurses once for each guard that lies within another."""


class Bound:
    """A frozen tree that compares by structure. Its constants are already coerced.

    So an operand may be replaced by any other of the same type, and the meaning stays.
    """

    function: str
    operands: tuple["Bound", ...]
    type: pa.DataType
    detail: Any
    """What the function needs beside its operands, such as a field's name or a pattern."""
    written: str
    """The detail as the user wrote it. It takes no part in comparisons."""
    definition: Function
    size: int
    can_fail: bool
    """Whether it may raise on some record."""
    _guard_depth: int
    _identity: Hashable
    _hash: int

    def __init__(
        self,
        function: str,
        operands: tuple["Bound", ...],
        type: pa.DataType,
        detail: Any = None,
        written: str | None = None,
    ) -> None:
        definition = function_named(function)
        identity = (function, _identity(detail), len(operands))
        depths = [operand._guard_depth for operand in operands]
        if definition.guards:
            depths[1:] = [depth + 1 for depth in depths[1:]]
        vars(self).update(
            function=function,
            operands=operands,
            type=type,
            detail=detail,
            written=definition.show(detail) if written is None else written,
            definition=definition,
            size=1 + sum(operand.size for operand in operands),
            _guard_depth=max(depths, default=0),
            _identity=identity,
            _hash=hash((identity, type.id, operands)),
        )
        vars(self)["can_fail"] = any(o.can_fail for o in operands) or definition.can_fail(self)
        if self._guard_depth > MAX_GUARD_DEPTH:
            raise UsageError(
                f"An expression may nest &, |, when and coalesce {MAX_GUARD_DEPTH} levels deep."
                " Chain the branches, as in when(...).when(...), or derive a part as a field."
            )

    @functools.cached_property
    def fields(self) -> frozenset[str]:
        return frozenset(node.detail for node in bottom_up(self) if node.function == "field")

    @property
    def field_name(self) -> str | None:
        """The name, if this is a bare field."""
        return self.detail if self.function == "field" else None

    @property
    def constant(self) -> pa.Scalar | None:
        """The value, if this is a constant. A null constant is a scalar too."""
        return self.detail[0] if self.function == "literal" else None

    @property
    def unguarded_operands(self) -> tuple["Bound", ...]:
        return self.operands[:1] if self.definition.guards else self.operands

    def with_operands(self, operands: Iterable["Bound"]) -> "Bound":
        """The same function of other operands, which have the types of the present ones."""
        given = tuple(operands)
        if list(map(id, given)) == list(map(id, self.operands)):
            return self
        if self.function in ("&", "|"):
            given = _spliced(self.function, given)
        return Bound(self.function, given, self.type, self.detail, self.written)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Bound):
            return NotImplemented
        pending, seen = [(self, other)], set()
        while pending:
            a, b = pending.pop()
            if a is b or (id(a), id(b)) in seen:
                continue
            if a._hash != b._hash or a._identity != b._identity or a.type != b.type:
                return False
            seen.add((id(a), id(b)))
            pending.extend(zip(a.operands, b.operands, strict=True))
        return True

    def __hash__(self) -> int:
        return self._hash

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return unflatten, (
            Bound,
            flatten(self, lambda b: (b.function, b.type, b.detail, b.written)),
        )

    def __repr__(self) -> str:
        return reduce_tree(self, _text).plain


def column(name: str, type: pa.DataType) -> Bound:
    return Bound("field", (), type, name)


def constant(scalar: pa.Scalar) -> Bound:
    # An array of one, since a scalar is pickled by way of Python's types.
    return Bound("literal", (), scalar.type, pa.repeat(scalar, 1))


def conjuncts(condition: Bound) -> list[Bound]:
    """The conditions that must all hold. Each guards those after it."""
    return list(_spliced("&", [condition]))


def disjuncts(condition: Bound) -> list[Bound]:
    """The conditions of which one must hold. Each guards those after it."""
    return list(_spliced("|", [condition]))


def all_of(conditions: Iterable[Bound]) -> Bound:
    """Join with `&`. No conditions give true."""
    return _connected("&", conditions)


def any_of(conditions: Iterable[Bound]) -> Bound:
    """Join with `|`. No conditions give false."""
    return _connected("|", conditions)


def substitute(root: Bound, replacements: Mapping[str, Bound]) -> Bound:
    """Put expressions in the place of fields, all at once. Each has its field's type."""
    if not any(name in replacements for name in root.fields):
        return root

    def replaced(node: Bound, operands: list[Bound]) -> Bound:
        if node.function == "field":
            return replacements.get(node.detail, node)
        return node.with_operands(operands)

    return reduce_tree(root, replaced)


def unguarded(root: Bound) -> Iterator[Bound]:
    """The subexpressions that are computed for every record, operands first and `root` last."""
    return bottom_up(root, lambda node: node.unguarded_operands)


def _connected(function: str, conditions: Iterable[Bound]) -> Bound:
    operands = _spliced(function, conditions)
    if not operands:
        return Bound("literal", (), pa.bool_(), constant_array([function == "&"]))
    return operands[0] if len(operands) == 1 else Bound(function, operands, pa.bool_())


def _spliced(function: str, operands: Iterable[Bound]) -> tuple[Bound, ...]:
    return tuple(
        part
        for operand in operands
        for part in (operand.operands if operand.function == function else (operand,))
    )


def _text(node: Bound, operands: list[Text]) -> Text:
    return spell(node.definition.spelling, operands, node.written)


def _identity(detail: Any) -> Hashable:
    """A stand-in that is equal only for details that act alike: 0.0 is not -0.0, nor 1 True."""
    if detail is None or isinstance(detail, str):
        return detail
    if isinstance(detail, pa.Array):
        values = pa.RecordBatch.from_arrays([detail], [""]).serialize().to_pybytes()
        return str(detail.type), values
    if dataclasses.is_dataclass(detail):
        return _identity(vars(detail))
    if isinstance(detail, dict):
        return _identity(sorted(detail.items()))
    if isinstance(detail, tuple | list):
        return tuple(map(_identity, detail))
    return repr(detail) if isinstance(detail, int | float | pa.DataType) else pickle.dumps(detail)
