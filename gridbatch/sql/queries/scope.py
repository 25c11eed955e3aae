"""What the names in a query stand for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from sqlglot import exp

from gridbatch.expr.bound import Bound
from gridbatch.model.errors import unknown_field
from gridbatch.plan.logical.node import Node
from gridbatch.sql.faults import mismatch, place
from gridbatch.sql.queries.rows import Context, Rows

T = TypeVar("T")


class Column(NamedTuple):
    name: str
    value: Bound
    table: str | None = None
    is_hidden: bool = False
    """USING has merged it with another, so only its table's name reaches it."""


@dataclass
class Result:
    """A query's records. Its columns may still have to be computed from them."""

    rows: Rows
    columns: list[Column]
    is_single: bool = False
    """It has at most one record, for each outer one."""
    is_total: bool = False
    """It has exactly one. Where `rows` has none, the columns are computed from nulls."""

    @property
    def values(self) -> list[Bound]:
        return [each.value for each in self.columns]


@dataclass(frozen=True, eq=False)
class Scope:
    context: Context
    columns: Sequence[Column] = ()
    enclosing: "Scope | None" = None
    outer: tuple[Rows, ...] = ()
    """The rows that hold the fields of the enclosing scopes."""
    named_queries: dict[int, Result] = field(default_factory=dict)
    """The parts of WITH, by the `id` of their trees. All scopes of a statement share it."""

    def inside(self, rows: Rows | None, columns: Sequence[Column] = ()) -> "Scope":
        """The scope of a query within this one, whose fields are in `rows`."""
        outer = self.outer if rows is None else (rows, *self.outer)
        return Scope(self.context, columns, self, outer, self.named_queries)

    @cached_property
    def _by_folded_name(self) -> dict[str, list[Column]]:
        found: dict[str, list[Column]] = {}
        for each in self.columns:
            found.setdefault(each.name.casefold(), []).append(each)
        return found

    def find(self, name: exp.Expr, table: exp.Expr | None = None) -> Column | None:
        """Among this scope's own columns."""
        alike = self._by_folded_name.get(name.name.casefold(), [])
        if table is None:
            return the_one(name, (each for each in alike if not each.is_hidden), _name)
        return the_one(name, named(table, alike, lambda each: each.table), _name)

    def rows(self, node: Node) -> Rows:
        return Rows(self.context, node, self.outer)

    def chain(self) -> Iterable["Scope"]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.enclosing


def _name(column: Column) -> str:
    return column.name


def named(name: exp.Expr, candidates: Iterable[T], name_of: Callable[[T], str | None]) -> list[T]:
    """Without quotes, a name ignores letter case, unless something is spelled just so."""
    folded = name.name.casefold()
    alike = [each for each in candidates if (own := name_of(each)) and own.casefold() == folded]
    exact = [each for each in alike if name_of(each) == name.name]
    return exact if exact or name.args.get("quoted") else alike


def the_one(name: exp.Expr, candidates: Iterable[T], name_of: Callable[[T], str]) -> T | None:
    found = named(name, candidates, name_of)
    if len(found) > 1:
        options = (
            f"{each.table}.{each.name}"
            if isinstance(each, Column) and each.table
            else name_of(each)
            for each in found
        )
        raise mismatch(name, f"{name.name!r} is ambiguous: it may be {' or '.join(options)}.")
    return found[0] if found else None


def column_named(name: exp.Expr, columns: Sequence[Column]) -> Column:
    found = the_one(name, (each for each in columns if not each.is_hidden), _name)
    if found is None:
        raise unknown_field(name.name, (each.name for each in columns), place(name))
    return found
