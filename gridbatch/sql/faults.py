"""Errors that name their place in the text."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlglot import ErrorLevel, exp

from gridbatch.model.errors import SchemaError, UsageError

OPERATOR = "SQL"
_MAX_CHARACTERS_SHOWN = 80


def written(node: exp.Expr) -> str:
    return node.sql(
        "duckdb", normalize_functions=False, comments=False, unsupported_level=ErrorLevel.IGNORE
    )


def place(node: exp.Expr) -> str:
    """Only names and constants know where they are, so this is where the first of those is."""
    metas = [each.meta for each in node.walk() if "line" in each.meta]
    if not metas:
        return OPERATOR if node.parent is None else place(node.parent)
    first = min(metas, key=lambda meta: meta["start"])
    column = max(1, first["col"] - (first["end"] - first["start"]))
    return f"{OPERATOR}, line {first['line']}, column {column}"


def misuse(node: exp.Expr, message: str) -> UsageError:
    return UsageError(f"{place(node)}: {message}")


def mismatch(node: exp.Expr, message: str) -> SchemaError:
    """For a fault that depends on the tables' fields or types."""
    return SchemaError(f"{place(node)}: {message}")


def unsupported(node: exp.Expr, what: str | None = None) -> UsageError:
    text = written(node).strip()
    if len(text) > _MAX_CHARACTERS_SHOWN:
        text = f"{text[:_MAX_CHARACTERS_SHOWN]}..."
    return misuse(
        node, f"{what} is not supported, in: {text}" if what else f"{text} is not supported."
    )


def only(node: exp.Expr, *understood: str) -> None:
    """Refuse every other part of a node, which would otherwise be dropped in silence."""
    for name, part in node.args.items():
        if part and name not in understood:
            first = part[0] if isinstance(part, list) else part
            raise unsupported(first if isinstance(first, exp.Expr) else node, _keyword(name))


def _keyword(argument: str) -> str:
    return {"pivots": "PIVOT", "db": "A name with a schema"}.get(
        argument, argument.strip("_").replace("_", " ").upper()
    )


@contextmanager
def at(node: exp.Expr) -> Iterator[None]:
    """Give this place to an error that has none."""
    try:
        yield
    except (SchemaError, UsageError) as error:
        if not str(error).startswith(f"{OPERATOR}, line"):
            error.args = (f"{place(node)}: {str(error).removeprefix(f'{OPERATOR}: ')}",)
        raise
