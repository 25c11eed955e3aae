"""One SELECT while its clauses are translated: what its expressions mean, and where they attach."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sqlglot import exp

from gridbatch.expr.bound import Bound
from gridbatch.model.errors import did_you_mean, unknown_field
from gridbatch.sql.faults import at, mismatch, misuse, place, unsupported
from gridbatch.sql.queries import subqueries
from gridbatch.sql.queries.aggregates import is_aggregate
from gridbatch.sql.queries.rows import Rows
from gridbatch.sql.queries.scope import Result, Scope, named
from gridbatch.sql.scalars.calling import call, condition, literal
from gridbatch.sql.scalars.syntax import scalar, terms_of

Purpose = Literal["table", "scalar", "exists"]
Translate = Callable[[exp.Expr, Scope, Purpose], Result]


@dataclass(eq=False)
class Block:
    rows: Rows
    scope: Scope
    translate: Translate
    aliases: Sequence[exp.Alias] = ()
    known: dict[int, Bound] = field(default_factory=dict)
    """By the `id` of its tree, each aggregate, window and subquery that has been attached."""
    ungrouped: frozenset[str] = frozenset()
    """The fields that grouping has left behind."""
    _open_aliases: set[int] = field(default_factory=set)

    def value(self, node: exp.Expr) -> Bound:
        if id(node) in self.known:
            return self.known[id(node)]
        with at(node):
            if isinstance(node, exp.Column):
                return self._column(node)
            if subqueries.has_own_query(node):
                self.known[id(node)] = subqueries.value_of(node, self)
                return self.known[id(node)]
            return self._other(node)

    def where(self, node: exp.Expr) -> None:
        """A term that cannot fail goes ahead of the subqueries, which then meet fewer records."""
        waiting: list[exp.Expr | Bound] = []
        early = []
        for term in terms_of(node):
            if term.find(exp.Select, exp.Values):
                waiting.append(term)
            elif (test := self._condition(term)).can_fail and waiting:
                waiting.append(test)
            else:
                early.append(test)
        with at(node):
            self.rows.where(early)
            for each in waiting:
                if isinstance(each, Bound):
                    self.rows.where([each])
                elif not subqueries.filter_by(each, self):
                    self.rows.where([self._condition(each)])

    def subquery(self, node: exp.Expr, purpose: Purpose) -> Result:
        return self.translate(node, self.scope.inside(self.rows), purpose)

    def _condition(self, node: exp.Expr) -> Bound:
        with at(node):
            return condition(self.value(node))

    def _other(self, node: exp.Expr) -> Bound:
        context = self.scope.context
        called = (
            node.name.lower() if isinstance(node, exp.Anonymous) and not node.expressions else ""
        )
        if isinstance(node, exp.Alias) and any(node is alias for alias in self.aliases):
            self._open_aliases.add(id(node))
            try:
                return self.value(node.this)
            finally:
                self._open_aliases.remove(id(node))
        if isinstance(node, exp.Placeholder):
            return context.parameters[id(node)]
        if isinstance(node, exp.CurrentTimestamp) or called == "now":
            return literal(context.now)
        if isinstance(node, exp.CurrentDate) or called == "today":
            return call("dt.date", context.now)
        if isinstance(node, exp.Window):
            raise misuse(
                node, "a window may only be in SELECT, QUALIFY or ORDER BY, and in no other."
            )
        if is_aggregate(node):
            raise misuse(
                node,
                "an aggregate may only be in SELECT, HAVING, QUALIFY or ORDER BY, and in no other.",
            )
        return scalar(node, self.value)

    def _column(self, node: exp.Column) -> Bound:
        if node.is_star:
            raise unsupported(node, "A * here")
        first, *rest = node.parts
        for scope in self.scope.chain():
            if rest and (found := scope.find(rest[0], first)):
                return _member(found.value, rest[1:])
            found = scope.find(first)
            if scope is self.scope and (not found or found.value.field_name in self.ungrouped):
                aliases = (each for each in self.aliases if id(each) not in self._open_aliases)
                if chosen := named(first, aliases, lambda each: each.alias):
                    return _member(self.value(chosen[-1]), rest)
            if found and (not rest or found.value.type.num_fields or not self._is_table(first)):
                return _member(found.value, rest)
        columns = [each for scope in self.scope.chain() for each in scope.columns]
        if rest and self._is_table(first):
            columns, first = named(first, columns, lambda each: each.table), rest[0]
        elif rest:
            tables = {each.table for each in columns if each.table}
            error = mismatch(
                node, f"there is no table {first.name!r} here.{did_you_mean(first.name, tables)}"
            )
            error.missing_field = rest[0].name  # A table of unknown fields has no column yet.
            raise error
        raise unknown_field(first.name, dict.fromkeys(each.name for each in columns), place(node))

    def _is_table(self, name: exp.Expr) -> bool:
        return any(named(name, s.columns, lambda each: each.table) for s in self.scope.chain())


def _member(value: Bound, path: Iterable[exp.Expr]) -> Bound:
    for name in path:
        members = named(name, getattr(value.type, "names", ()), str)
        value = call("get", value, members[0] if len(members) == 1 else name.name)
    return value


def own_parts(roots: Iterable[exp.Expr], is_wanted: Callable[[exp.Expr], bool]) -> list[exp.Expr]:
    """The outermost such parts of some expressions, outside their subqueries."""

    def is_end(node: exp.Expr) -> bool:
        return isinstance(node, exp.Query) or is_wanted(node)

    return [node for root in roots for node in root.dfs(prune=is_end) if is_wanted(node)]
