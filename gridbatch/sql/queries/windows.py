"""Window functions. Those with the same partition and order are computed together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa
from sqlglot import exp

from gridbatch.expr.bound import Bound, column
from gridbatch.ops.window.functions import PICKS, RANKINGS, SHIFTS, Frame, WindowFunction
from gridbatch.ops.window.offsets import Offset
from gridbatch.sql.faults import at, mismatch, misuse, only, unsupported
from gridbatch.sql.queries.aggregates import AGGREGATES, Call, aggregated, call_of
from gridbatch.sql.queries.block import Block
from gridbatch.sql.queries.ordering import Key, add_window, keys_of
from gridbatch.sql.queries.rows import short_name
from gridbatch.sql.queries.scope import the_one
from gridbatch.sql.scalars.calling import (
    common_type,
    condition,
    constant_of,
    converted,
)
from gridbatch.sql.scalars.mixing import alike

_OTHER_NAMES = {"first": "first_value", "last": "last_value", "rank_dense": "dense_rank"}


@dataclass
class _Pass:
    """The functions of one partition and order, each with its operands."""

    block: Block
    functions: list[tuple[WindowFunction, list[Bound]]] = field(default_factory=list)

    def add(
        self,
        frame: Frame,
        function: str,
        value: Bound | None = None,
        other: Bound | None = None,
        fraction: float | None = None,
        *,
        n: int = 1,
    ) -> Bound:
        operands = [each for each in (value, other) if each is not None]
        names = [short_name(each) + "'" * place for place, each in enumerate(operands)]
        name = self.block.scope.context.fresh(f"{function}({', '.join(names)})")
        wanted = _of_fields(WindowFunction(name, function, None, None, fraction, n, frame), names)
        self.functions.append((wanted, operands))
        schema = pa.schema(zip(names, (each.type for each in operands), strict=True))
        return column(name, wanted.result_type(schema))

    def attach(self, by: Sequence[Bound], keys: Sequence[Key]) -> None:
        rows = self.block.rows
        operands = [each for _, values in self.functions for each in values]
        names = dict(zip(operands, rows.names_of(operands), strict=True))
        functions = [
            _of_fields(f, [names[each] for each in values]) for f, values in self.functions
        ]
        add_window(rows, functions, by, keys)


def _of_fields(function: WindowFunction, names: Sequence[str]) -> WindowFunction:
    own, other, *_ = (*names, None, None)
    return replace(function, field=own, other=other)


def add_windows(block: Block, trees: Sequence[exp.Expr], defined: Sequence[exp.Expr]) -> None:
    """Afterwards the block knows their values. `defined` is the WINDOW clause."""
    passes: dict[tuple[tuple[Bound, ...], tuple[Key, ...]], _Pass] = {}
    results = {}
    for tree in trees:
        with at(tree):
            parts = _parts(tree, defined)
            by = tuple(map(block.value, parts.get("partition_by", ())))
            frame = _frame(parts.get("spec"), block)
            keys = keys_of(parts.get("order"), block)
            if frame.by_value and (frame.start or frame.end) and len(keys) != 1:
                raise misuse(tree, "a RANGE with an offset needs one order, with nulls last.")
            own = passes.setdefault((by, tuple(keys)), _Pass(block))
            results[id(tree)] = _function(call_of(tree.this), frame, own)
    for (by, order), own in passes.items():
        with at(trees[0]):
            own.attach(by, order)
    block.known |= results


def _parts(tree: exp.Expr, defined: Sequence[exp.Expr]) -> dict[str, Any]:
    """With those of the named window that it builds on."""
    only(tree, "this", "partition_by", "order", "spec", "alias", "over")
    own = {
        name: tree.args[name] for name in ("partition_by", "order", "spec") if tree.args.get(name)
    }
    if not (name := tree.args.get("alias")):
        return own
    base = the_one(name, defined, lambda each: each.name)
    if base is None:
        raise misuse(name, f"there is no window named {name.name!r} before this.")
    inherited = _parts(base, defined[: base.index])
    if own.keys() & inherited.keys() or "partition_by" in own:
        raise misuse(tree, f"this may only add an order or a frame to {name.name!r}.")
    return inherited | own


def _frame(spec: exp.Expr | None, block: Block) -> Frame:
    if spec is None:
        return Frame(None, 0, by_value=True)
    only(spec, "kind", "start", "start_side", "end", "end_side")
    kind = spec.text("kind").lower()
    if kind not in ("rows", "range"):
        raise unsupported(spec, kind.upper())
    start, end = (_offset(spec, which, kind, block) for which in ("start", "end"))
    return Frame(start, end, by_value=kind == "range")


def _offset(spec: exp.Expr, which: str, kind: str, block: Block) -> Offset | None:
    given, side = spec.args.get(which), spec.text(f"{which}_side").lower()
    if given is None or given == "CURRENT ROW":
        return 0
    if given == "UNBOUNDED":
        if (side == "preceding") != (which == "start"):
            raise misuse(spec, f"a frame cannot {which} at UNBOUNDED {side.upper()}.")
        return None
    size = constant_of(block.value(given), "A frame's offset")
    sorts = (int,) if kind == "rows" else (int, float, Decimal, timedelta)
    if type(size) not in sorts or abs(size) != size or not side:
        raise misuse(given, "a frame's offset is a number or an interval, 0 or more.")
    return -size if side == "preceding" else size


def _function(asked: Call, frame: Frame, own: _Pass) -> Bound:
    block, name = own.block, _OTHER_NAMES.get(asked.name, asked.name)
    if asked.order:
        raise unsupported(asked.node, "ORDER BY inside a window's function")
    arguments = list(map(block.value, asked.arguments))
    counted = condition(block.value(asked.filter)) if asked.filter else None
    if name in RANKINGS or name in PICKS:
        if asked.is_distinct or counted:
            raise unsupported(asked.node, "DISTINCT or FILTER here")
        return _of_position(asked, name, arguments, frame, own)
    if name not in AGGREGATES:
        raise unsupported(asked.node, f"The window function {name}")
    if asked.is_distinct and name == "count" and len(arguments) == 1:
        asked = replace(asked, name="approx_count_distinct")  # Which is exact here.
    elif asked.is_distinct and name not in ("min", "max"):
        raise unsupported(asked.node, "DISTINCT in a window, for any function but count,")
    return aggregated(asked, arguments, counted, partial(own.add, frame))


def _of_position(asked: Call, name: str, arguments: list[Bound], frame: Frame, own: _Pass) -> Bound:
    counts = {"ntile": [1], "nth_value": [2], "lag": [1, 2, 3], "lead": [1, 2, 3]}
    if len(arguments) not in counts.get(name, [int(name in PICKS)]):
        raise unsupported(asked.node, "This number of arguments")
    value = arguments.pop(0) if name in PICKS else None
    n = constant_of(arguments.pop(0), "The number") if arguments else 1
    if type(n) is not int:
        raise mismatch(asked.node, f"{name} needs a whole number, not {n!r}.")
    if asked.ignores_nulls and name in ("first_value", "last_value"):
        return own.add(frame, name.removesuffix("_value"), value)
    if asked.ignores_nulls:
        if name not in SHIFTS or n != 1 or arguments:
            raise unsupported(asked.node, "IGNORE NULLS here")
        before = name == "lag"
        return own.add(Frame(end=-1) if before else Frame(1), "last" if before else "first", value)
    if value is not None and arguments:
        pair = alike([value, arguments[0]])
        kind = common_type(pair)
        return own.add(frame, name, converted(pair[0], kind), converted(pair[1], kind), n=n)
    return own.add(frame, name, value, n=n)
