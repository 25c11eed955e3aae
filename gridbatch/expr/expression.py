"""The expression tree that `field()` starts. `binding.py` types it."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.kernels.comparison import COMPARISONS
from gridbatch.columns.types.schemas import normalize_schema, parse_type
from gridbatch.expr.function import function_named
from gridbatch.expr.literals import literal_array, literal_arrays
from gridbatch.expr.namespaces import TextMethods, TimeMethods
from gridbatch.expr.spelling import Text, spell
from gridbatch.expr.trees import bottom_up, flatten, reduce_tree, unflatten
from gridbatch.model.errors import UsageError, did_you_mean
from gridbatch.model.values import value

_Method = Callable[["Expression", Any], "Expression"]


@value
class Call:
    """An Arrow function, and those of its arguments that are settings rather than data."""

    name: str
    settings: tuple[Any, ...]
    options: dict[str, Any]


def _either_side(operator: str) -> tuple[_Method, _Method]:
    return (
        lambda self, other: _binary(operator, self, other),
        lambda self, other: _binary(operator, other, self),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """A value computed from the fields of one record."""

    operator: str
    operands: tuple["Expression", ...] = ()
    detail: Any = None
    """A field's name, a literal's array of one, `isin`'s arrays, `cast`'s type, or a `Call`."""

    __add__, __radd__ = _either_side("+")
    __sub__, __rsub__ = _either_side("-")
    __mul__, __rmul__ = _either_side("*")
    __truediv__, __rtruediv__ = _either_side("/")
    __floordiv__, __rfloordiv__ = _either_side("//")
    __mod__, __rmod__ = _either_side("%")
    __pow__, __rpow__ = _either_side("**")
    __and__, __rand__ = _either_side("&")
    __or__, __ror__ = _either_side("|")
    __hash__ = object.__hash__
    __array_ufunc__ = None  # Makes a NumPy number on the left defer to the methods above.

    def __eq__(self, other: object) -> "Expression":  # type: ignore[override]
        return _binary("==", self, other)

    def __ne__(self, other: object) -> "Expression":  # type: ignore[override]
        return _binary("!=", self, other)

    def __lt__(self, other: object) -> "Expression":
        return _binary("<", self, other)

    def __le__(self, other: object) -> "Expression":
        return _binary("<=", self, other)

    def __gt__(self, other: object) -> "Expression":
        return _binary(">", self, other)

    def __ge__(self, other: object) -> "Expression":
        return _binary(">=", self, other)

    def __neg__(self) -> "Expression":
        return Expression("negate", (self,))

    def __abs__(self) -> "Expression":
        return Expression("abs", (self,))

    def __invert__(self) -> "Expression":
        return Expression("~", (self,))

    def __bool__(self) -> NoReturn:
        raise UsageError(
            f"The expression {self} has no truth value until a job runs. Write &, | and ~ for"
            " `and`, `or` and `not`, .isin() for `in`, and put each comparison in parentheses:"
            " (field('x') > 1) & (field('x') < 5)."
        )

    def is_null(self) -> "Expression":
        return Expression("is_null", (self,))

    def is_not_null(self) -> "Expression":
        return Expression("is_not_null", (self,))

    def fill_null(self, value: object) -> "Expression":
        """Use `value`, a constant or an expression, where this is null."""
        return Expression("fill_null", (self, as_expression(value)))

    def isin(self, values: Iterable[object]) -> "Expression":
        """Whether this equals one of the constants; null where this is null."""
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise UsageError(f"isin takes a list of values, not {reprlib.repr(values)}.")
        arrays = literal_arrays(values)
        if any(array.null_count for array in arrays):
            raise UsageError(f"Nothing equals None, so isin cannot find it: use {self}.is_null().")
        return Expression("isin", (self,), arrays)

    def cast(self, type: str | pa.DataType) -> "Expression":
        """Convert to a pyarrow type, or one given by name. A value that misfits is an error."""
        return Expression("cast", (self,), stored_type(type))

    def try_cast(self, type: str | pa.DataType) -> "Expression":
        """As `cast`, but null where the value does not fit."""
        return Expression("try_cast", (self,), stored_type(type))

    def between(self, low: object, high: object) -> "Expression":
        """Both ends count."""
        return (self >= low) & (self <= high)

    def same_as(self, other: object) -> "Expression":
        """Equality in which null equals null, and NaN equals NaN. Never null."""
        return apply("same_as", self, other)

    def round(self, places: int = 0) -> "Expression":
        """Halves round away from zero. Negative places round to tens, hundreds and so on."""
        return apply("round", self, places)

    def __round__(self, places: int = 0) -> "Expression":
        return self.round(places)

    def floor(self) -> "Expression":
        return apply("floor", self)

    def ceil(self) -> "Expression":
        return apply("ceil", self)

    def get(self, key: object) -> "Expression":
        """A struct's field, a map's value, or a list's item from 0. Null where there is none."""
        return apply("get", self, key)

    def call(self, name: str, /, *arguments: object, **options: object) -> "Expression":
        """Apply `pyarrow.compute.<name>(self, *arguments, **options)`."""
        function = _row_function(name)
        try:
            inspect.signature(getattr(pc, function.name)).bind(self, *arguments, **options)
        except TypeError as error:
            raise UsageError(f"call({name!r}): {error}.") from error
        num_data = len(arguments) if function.arity is Ellipsis else function.arity - 1
        settings = arguments[num_data:]
        if any(isinstance(setting, Expression) for setting in (*settings, *options.values())):
            raise UsageError(f"call({name!r}): an option must be a constant, not an expression.")
        operands = (self, *map(as_expression, arguments[:num_data]))
        if function.name == "if_else":
            return Expression("if_else", operands)
        return Expression("call", operands, Call(function.name, settings, options))

    def fields(self) -> frozenset[str]:
        return frozenset(node.detail for node in bottom_up(self) if node.operator == "field")

    def equalities(self, schema: pa.Schema | None = None) -> dict[str, pa.Scalar]:
        """Return constants that every record which passes has as its key in those fields.

        A date can equal a timestamp, and 0.1 a decimal, without being the same key, so such
        constants are given only if `schema` shows that the field is of their own sort.
        """
        return {
            name: constant[0]
            for name, constant in self._required_constants()
            if _equal_means_same_key(constant, _type_of(name, schema))
        }

    def _required_constants(self) -> Iterator[tuple[str, pa.Array]]:
        if self.operator == "&":
            for operand in self.operands:
                yield from operand._required_constants()
        elif self.operator == "==":
            details = {operand.operator: operand.detail for operand in self.operands}
            if details.keys() == {"field", "literal"}:
                yield details["field"], details["literal"]

    def __repr__(self) -> str:
        return reduce_tree(self, _text).plain

    def __reduce__(self) -> tuple[Any, ...]:
        return unflatten, (Expression, flatten(self, lambda node: (node.operator, node.detail)))

    def _apply(self, function: str, *arguments: object) -> "Expression":
        return apply(function, self, *arguments)

    @property
    def dt(self) -> TimeMethods:
        """The methods of dates and timestamps."""
        return TimeMethods(self._apply)

    @property
    def str(self) -> TextMethods:  # Last, since it hides the class `str` from what follows.
        """The methods of text."""
        return TextMethods(self._apply)


def field(name: str) -> Expression:
    """Start an expression with the value of one field."""
    if not isinstance(name, str):
        raise UsageError(f"field takes a field's name, not {reprlib.repr(name)}.")
    return Expression("field", detail=name)


def as_expression(value: object) -> Expression:
    """Return an expression as it is, and anything else as a constant."""
    if isinstance(value, Expression):
        return value
    return Expression("literal", detail=literal_array(value))


def apply(function: str, *operands: object) -> Expression:
    """Apply any function of the table, also one that has no method."""
    return Expression(function, tuple(map(as_expression, operands)))


def stored_type(name_or_type: object) -> pa.DataType:
    return normalize_schema(pa.schema([("value", parse_type(name_or_type))])).types[0]


def _binary(operator: str, left: object, right: object) -> Expression:
    operands: tuple[Expression, ...] = (as_expression(left), as_expression(right))
    if operator in COMPARISONS and any(
        operand.operator == "literal" and operand.detail.null_count for operand in operands
    ):
        raise UsageError(
            f"{Expression(operator, operands)} is never true: use .is_null() or .is_not_null()."
        )
    if operator in ("&", "|") and operands[0].operator == operator:
        # A long chain stays flat, so that it meets no recursion limit.
        operands = (*operands[0].operands, operands[1])
    return Expression(operator, operands)


def _row_function(name: str) -> pc.Function:
    known = pc.list_functions()
    if name not in known:
        raise UsageError(f"call: Arrow has no function {name!r}.{did_you_mean(str(name), known)}")
    if name == "cast":
        raise UsageError("call: use .cast(type) to change a type.")
    function = pc.get_function(f"{name}_checked" if f"{name}_checked" in known else name)
    if function.kind != "scalar" or function.arity == 0:
        raise UsageError(
            f"call: {name!r} does not work row by row, so its result would depend on how the"
            " table is cut into batches. Use aggregate, neighbor, group or map instead."
        )
    return function


def _text(node: Expression, operands: list[Text]) -> Text:
    function = function_named(node.operator)
    return spell(function.spelling, operands, function.show(node.detail))


def _type_of(name: str, schema: pa.Schema | None) -> pa.DataType:
    return schema.field(name).type if schema is not None and name in schema.names else pa.null()


def _equal_means_same_key(constant: pa.Array, field_type: pa.DataType) -> bool:
    if pa.types.is_floating(constant.type):
        number = constant[0].as_py()
        is_as_written = Decimal(repr(number)) == Decimal(number)
        return bool(number == number and (is_as_written or pa.types.is_floating(field_type)))
    for is_sort in (pa.types.is_date, pa.types.is_timestamp):
        if is_sort(constant.type):
            return bool(is_sort(field_type))
    return not pa.types.is_nested(constant.type)
