"""A query as one step of a plan, whose inputs are the tables that its text names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlglot import exp

from gridbatch.expr.bound import Bound
from gridbatch.model.errors import SchemaError, UsageError
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.records import projected
from gridbatch.plan.logical.unknown import Open
from gridbatch.plan.steps import Lazy, Step, Verb
from gridbatch.sql.faults import at, misuse, unsupported
from gridbatch.sql.inputs import input_of, is_stored, tables_named, target_of
from gridbatch.sql.parsing import parse, too_deep
from gridbatch.sql.queries.rows import Context
from gridbatch.sql.queries.scope import Result, Scope
from gridbatch.sql.queries.selects import translate
from gridbatch.sql.queries.tables import without_clashes
from gridbatch.sql.scalars.calling import literal

Parameters = Sequence[object] | Mapping[str, object] | None
QUERIES = (exp.Select, exp.SetOperation, exp.Subquery, exp.Values)


@dataclass(frozen=True)
class Statement:
    """It pickles as its text, since types that depend on values are settled in an executor."""

    text: str
    parameters: tuple[Bound, ...]
    """One for each placeholder."""
    places: tuple[int, ...]
    """For each table that the text names, its place among the step's inputs."""
    now: datetime
    default_chunks: int
    names: tuple[str, ...]
    """Some inputs give a field only if a step mentions it."""

    @property
    def tree(self) -> exp.Expr:
        return parse(self.text)

    def scope(self, tree: exp.Expr, inputs: Sequence[Node]) -> Scope:
        tables = zip(map(id, tables_named(tree)), (inputs[n] for n in self.places), strict=True)
        values = zip(map(id, _placeholders(tree)), self.parameters, strict=True)
        return Scope(Context(dict(tables), dict(values), self.now, self.default_chunks))


def is_query(text: str) -> bool:
    return isinstance(parse(text), QUERIES)


def uses_stored_tables(text: str) -> bool:
    return not is_query(text) or any(map(is_stored, tables_named(parse(text))))


def prepare(
    text: str,
    parameters: Parameters,
    tables: Mapping[str, Lazy],
    default_chunks: int,
    target: Lazy | None = None,
) -> tuple[Statement, tuple[Lazy, ...]]:
    """Also return its inputs. `target` stands for the table that it changes."""
    tree = parse(text)
    values = _values(_placeholders(tree), parameters)
    by_node = dict(zip(map(id, _placeholders(tree)), values, strict=True))
    inputs: dict[object, Lazy] = {}
    places = []
    for table in tables_named(tree):
        with at(table):
            is_target = table is target_of(tree)
            identity, lazy = (
                (None, target) if target and is_target else input_of(table, tables, by_node)
            )
        inputs.setdefault(identity, lazy)
        places.append(list(inputs).index(identity))
    names = tuple({each.name for each in tree.find_all(exp.Identifier)})
    statement = Statement(text, values, tuple(places), datetime.now(UTC), default_chunks, names)
    return statement, tuple(inputs.values())


def query_step(
    text: str, parameters: Parameters, tables: Mapping[str, Lazy], default_chunks: int
) -> Step:
    if not is_query(text):
        if target_of(parse(text)) is None:
            raise unsupported(parse(text))
        raise UsageError("SQL: grid.sql takes a query. To change a table, use grid.execute.")
    return step_of(*prepare(text, parameters, tables, default_chunks), translate)


def step_of(
    statement: Statement, inputs: tuple[Lazy, ...], records: Callable[[exp.Expr, Scope], Result]
) -> Step:
    """`records` must pickle."""
    stars = statement.tree.find_all(exp.Star)
    has_star = any(not isinstance(star.parent, exp.Anonymous) for star in stars)
    is_open = has_star and isinstance(statement.tree, (*QUERIES, exp.Create))
    return Step(Verb(_node, (statement, records), len(inputs) if is_open else 0), inputs)


def _node(*arguments: Any) -> Node:
    *inputs, statement, records = arguments
    tree = statement.tree
    try:
        result = records(tree, statement.scope(tree, inputs))
    except RecursionError:
        raise too_deep() from None
    if not result.columns and not any(isinstance(each, Open) for each in inputs):
        raise SchemaError("SQL: the query has no column.")
    names = without_clashes([each.name for each in result.columns])
    columns = dict(zip(names, result.rows.local(result.values), strict=True))
    derived = [name for name, value in columns.items() if value.field_name is None]
    return projected(result.rows.node, columns, derived, "derive" if derived else "select")


def _placeholders(tree: exp.Expr) -> list[exp.Placeholder]:
    """Question marks come in the order of the text."""
    return sorted(tree.find_all(exp.Placeholder), key=lambda each: each.meta.get("start", 0))


def _values(places: Sequence[exp.Placeholder], given: Parameters) -> tuple[Bound, ...]:
    if isinstance(given, Mapping):
        values = {str(name): value for name, value in given.items()}
    elif given is None or isinstance(given, list | tuple):
        values = {str(number): value for number, value in enumerate(given or (), 1)}
    else:
        raise UsageError(f"SQL: params is a list or a dict, not a {type(given).__name__}.")
    names = [each.name if each.this else str(number) for number, each in enumerate(places, 1)]
    if len({bool(each.this) for each in places}) > 1:
        raise misuse(places[-1], "use either ? or $name for parameters, not both.")
    for name, place in zip(names, places, strict=True):
        if name not in values:
            raise misuse(place, f"params has no value for the parameter {name}.")
    if not isinstance(given, Mapping) and len(values) > len(set(names)):
        raise UsageError(f"SQL: params has {len(values)} values, for {len(set(names))} parameters.")
    return tuple(_constant(name, values[name]) for name in names)


def _constant(name: str, value: object) -> Bound:
    try:
        return literal(list(value) if isinstance(value, tuple | set | frozenset | range) else value)
    except UsageError as error:
        raise UsageError(f"SQL: the parameter {name}: {error}") from None
