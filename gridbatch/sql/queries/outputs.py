"""The list after SELECT: its stars, and the names of its columns."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlglot import exp

from gridbatch.expr.bound import Bound
from gridbatch.sql.faults import mismatch, only, unsupported, written
from gridbatch.sql.queries.block import Block
from gridbatch.sql.queries.scope import Column, Scope, column_named, named

_MAX_NAMED_PARTS = 200


class Output(NamedTuple):
    name: str
    source: exp.Expr | Bound

    def value(self, block: Block) -> Bound:
        return self.source if isinstance(self.source, Bound) else block.value(self.source)


def outputs_of(items: Sequence[exp.Expr], scope: Scope) -> list[Output]:
    outputs = []
    for item in items:
        if isinstance(item, exp.Star):
            outputs += _starred(item, [each for each in scope.columns if not each.is_hidden])
        elif isinstance(item, exp.Column) and item.is_star:
            only(item, "this", "table")
            own = named(item.args["table"], scope.columns, lambda each: each.table)
            if not own:
                raise mismatch(item, f"there is no table {item.table!r} here, or it has no fields.")
            outputs += _starred(item.this, [each._replace(is_hidden=False) for each in own])
        else:
            outputs.append(Output(_name(item, scope), item))
    return outputs


def _name(item: exp.Expr, scope: Scope) -> str:
    """A column keeps its own spelling, and any other expression is named as it is written."""
    if isinstance(item, exp.Alias):
        return item.alias
    while isinstance(item, exp.Paren):
        item = item.this
    if isinstance(item, exp.Column):
        alike = named(item.this, scope.columns, lambda each: each.name)
        return alike[0].name if alike else item.name
    return written(item) if sum(1 for _ in item.walk()) <= _MAX_NAMED_PARTS else "expression"


def _starred(star: exp.Expr, columns: Sequence[Column]) -> list[Output]:
    only(star, "except_", "replace", "rename")
    outputs = {each: Output(each.name, each.value) for each in columns}
    for item in star.args.get("replace") or ():
        old = _one(item.args.get("alias") or item, columns)
        outputs[old] = Output(old.name, item.this)
    for item in star.args.get("rename") or ():
        old = _one(item.unalias(), columns)
        outputs[old] = outputs[old]._replace(name=item.alias_or_name)
    for item in star.args.get("except_") or ():
        for each in _all_named(item, columns) or [_one(item, columns)]:
            outputs.pop(each, None)
    return [outputs[each] for each in columns if each in outputs]


def _all_named(name: exp.Expr, columns: Sequence[Column]) -> list[Column]:
    if isinstance(name, exp.Column) and name.table:
        columns = named(name.args["table"], columns, lambda each: each.table)
    return named(name.this if isinstance(name, exp.Column) else name, columns, lambda c: c.name)


def _one(name: exp.Expr, columns: Sequence[Column]) -> Column:
    if not isinstance(name, exp.Column | exp.Identifier):
        raise unsupported(name)
    if isinstance(name, exp.Column) and name.table:
        columns = named(name.args["table"], columns, lambda each: each.table)
    return column_named(name.this if isinstance(name, exp.Column) else name, columns)
