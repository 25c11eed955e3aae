"""The expressions that do not start from one field."""

import reprlib

import pyarrow as pa

from gridbatch.expr.expression import Expression, apply, as_expression, stored_type
from gridbatch.expr.function import FAULTS
from gridbatch.expr.functions.casts import cast
from gridbatch.expr.literals import literal_array
from gridbatch.model.errors import SchemaError, UsageError


class When(Expression):
    """Branches, to which more can be added. As it stands, it is null where none is true."""

    def when(self, condition: object, value: object) -> "When":
        return When("when", (*self.operands, *when(condition, value).operands))

    def otherwise(self, value: object) -> Expression:
        return apply("when", *self.operands, value)


def when(condition: object, value: object) -> When:
    """The value of the first true branch. A branch that is not taken raises nothing."""
    if not isinstance(condition, Expression | bool):
        raise UsageError(
            f"when takes a condition such as field('x') > 1, not {reprlib.repr(condition)}."
        )
    return When("when", (as_expression(condition), as_expression(value)))


def coalesce(*values: object) -> Expression:
    """The first value that is not null."""
    return _of_several("coalesce", values)


def least(*values: object) -> Expression:
    """The least of the values that are not null."""
    return _of_several("least", values)


def greatest(*values: object) -> Expression:
    """The greatest of the values that are not null. NaN is greater than every number."""
    return _of_several("greatest", values)


def literal(value: object, type: str | pa.DataType | None = None) -> Expression:
    """A constant, converted as by `cast` if a type is given."""
    array = literal_array(value)
    if type is not None:
        target = stored_type(type)
        try:
            array = pa.nulls(1, target) if array.null_count else cast(array, target, "literal")
        except (*FAULTS, SchemaError) as error:
            raise UsageError(f"literal: {reprlib.repr(value)} does not fit {target}.") from error
    return Expression("literal", detail=array)


def _of_several(name: str, values: tuple[object, ...]) -> Expression:
    if not values or (len(values) == 1 and isinstance(values[0], list | tuple)):
        raise UsageError(f"{name} takes its values one by one, as in {name}(field('a'), 0).")
    if all(isinstance(value, str) for value in values):
        fields = ", ".join(f"field({value!r})" for value in values)
        raise UsageError(
            f"{name}: text is a constant, not a field's name. For fields, write {name}({fields})."
        )
    return apply(name, *values)
