"""Arguments that are expressions. They need Arrow, which `connect`'s own checks must not load."""

from gridbatch.expr.expression import Expression
from gridbatch.model.errors import UsageError


def condition(value: object, argument: str, operator: str) -> Expression:
    if not isinstance(value, Expression):
        raise UsageError(
            f"{operator}: {argument} takes an expression, such as gridbatch.field('day') == 3,"
            f" not {value!r}."
        )
    return value


def with_values_named(request: object, values: dict[str, Expression]) -> object:
    """Put a name in the place of each expression, and add that to `values` under the name."""

    def named(part: object) -> object:
        if not isinstance(part, Expression):
            return part
        name = next((n for n, seen in values.items() if seen is part), f"{part} #{len(values) + 1}")
        values[name] = part
        return name

    return tuple(map(named, request)) if isinstance(request, tuple | list) else request
