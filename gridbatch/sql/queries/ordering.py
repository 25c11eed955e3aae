"""ORDER BY, LIMIT and OFFSET, and numbering records in an order."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlglot import exp

from gridbatch.expr.bound import Bound, column
from gridbatch.ops.window.functions import WindowFunction, Windowing
from gridbatch.plan.logical.ordering import Limit, Skip, Sort, Unordered
from gridbatch.plan.logical.windows import Window
from gridbatch.sql.faults import at, mismatch, misuse, only, unsupported
from gridbatch.sql.queries.block import Block
from gridbatch.sql.queries.rows import Rows
from gridbatch.sql.queries.scope import Column, named
from gridbatch.sql.scalars.calling import call, constant_of


class Key(NamedTuple):
    value: Bound
    is_descending: bool = False


def keys_of(order: exp.Expr | None, block: Block, outputs: Sequence[Column] = ()) -> list[Key]:
    """The engine puts nulls last, so a key of its own brings them to the front."""
    keys = []
    for term in order.expressions if order else ():
        only(term, "this", "desc", "nulls_first")
        is_all = outputs and isinstance(term.this, exp.Var) and term.this.name == "ALL"
        for value in [c.value for c in outputs] if is_all else [chosen(term.this, block, outputs)]:
            if term.args.get("nulls_first"):
                keys.append(Key(call("is_not_null", value)))
            keys.append(Key(value, bool(term.args.get("desc"))))
    return keys


def chosen(node: exp.Expr, block: Block, outputs: Sequence[Column]) -> Bound:
    """An output by its number or its name, or else any expression."""
    if outputs and (number := position_in(node, len(outputs))) is not None:
        return outputs[number].value
    if isinstance(node, exp.Column) and not node.table:
        found = {each.value for each in named(node.this, outputs, lambda each: each.name)}
        if len(found) == 1:
            return found.pop()
        if found:
            raise mismatch(node, f"{node.name!r} is ambiguous: several outputs have that name.")
    return block.value(node)


def position_in(node: exp.Expr, count: int) -> int | None:
    node = node.unnest() if isinstance(node, exp.Paren) else node
    if isinstance(node, exp.Placeholder):
        raise unsupported(node, "A parameter in place of a column")
    if not (node.is_string or node.is_number):
        return None
    if node.is_string or isinstance(node, exp.Neg) or not node.name.isdecimal():
        raise misuse(node, "a constant cannot stand here. Names take double quotes, not single.")
    if not 1 <= int(node.name) <= count:
        raise mismatch(node, f"there is no column {node.name}; they count from 1 to {count}.")
    return int(node.name) - 1


def order_fields(rows: Rows, keys: Sequence[Key]) -> tuple[tuple[str, ...], tuple[bool, ...]]:
    """Their names and directions, without repeats."""
    directions: dict[str, bool] = {}
    for name, key in zip(rows.names_of(key.value for key in keys), keys, strict=True):
        directions.setdefault(name, key.is_descending)
    return tuple(directions), tuple(directions.values())


def sort(rows: Rows, keys: Sequence[Key]) -> None:
    if keys:
        fields = order_fields(rows, keys)
        rows.node = Sort(rows.node, *fields, is_stable=False)


def add_window(
    rows: Rows, functions: Iterable[WindowFunction], by: Sequence[Bound], keys: Sequence[Key]
) -> None:
    own, order = rows.names_of(by), order_fields(rows, keys)
    all_keys = tuple(dict.fromkeys((*rows.link_keys(), *own)))
    rows.node = Unordered(Window(rows.node, Windowing(tuple(functions), all_keys, *order)))


def row_number(rows: Rows, by: Sequence[Bound], keys: Sequence[Key] = ()) -> Bound:
    name = rows.context.fresh("row_number")
    add_window(rows, [WindowFunction(name, "row_number")], by, keys)
    return column(name, rows.node.types[name])


def limits_of(query: exp.Expr, block: Block) -> tuple[int | None, int]:
    """The limit and the offset."""
    limit, offset = query.args.get("limit"), query.args.get("offset")
    if limit and (options := limit.args.get("limit_options")):
        only(options, "rows")
    for clause in filter(None, (limit, offset)):
        only(clause, "expression", "count", "direction", "limit_options")
    if isinstance(limit, exp.Fetch):
        return _count(limit.args.get("count") or exp.Literal.number(1), block), _skipped(
            offset, block
        )
    return _count(limit.expression, block) if limit else None, _skipped(offset, block)


def _skipped(offset: exp.Expr | None, block: Block) -> int:
    return _count(offset.expression, block) or 0 if offset else 0


def _count(node: exp.Expr, block: Block) -> int | None:
    if isinstance(node, exp.Var) and node.name == "ALL":
        return None
    with at(node):
        number = constant_of(block.value(node), "A limit or an offset")
    if number is not None and (type(number) is not int or number < 0):
        raise misuse(node, f"a limit or an offset is a whole number, 0 or more, not {number!r}.")
    return number


def order_and_cut(rows: Rows, keys: Sequence[Key], limit: int | None, offset: int) -> None:
    rows.local(key.value for key in keys)  # It may link the rows to an outer query.
    if not rows.links:
        sort(rows, keys)
        if limit is not None:
            rows.node = Limit(rows.node, min(limit + offset, 2**62))
        if offset:
            rows.node = Skip(rows.node, offset)
    elif limit is not None or offset:
        number = row_number(rows, (), keys)
        tests = [] if limit is None else [call("<=", number, limit + offset)]
        rows.where([*tests, call(">", number, offset)] if offset else tests)
