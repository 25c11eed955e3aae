"""Planning a change again, in an executor, after its table has changed under it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from gridbatch.model import codec
from gridbatch.model.graph import Pin, Repinned
from gridbatch.model.task import TaskContext
from gridbatch.model.values import value
from gridbatch.plan.logical.changes import Present
from gridbatch.plan.logical.node import Node
from gridbatch.plan.logical.sources import PinnedTable, Scan
from gridbatch.plan.logical.unknown import Open, has_unknown_schema
from gridbatch.plan.rounds import plan_round
from gridbatch.plan.rules import Rule
from gridbatch.plan.steps import Entry, Recipe, given
from gridbatch.udf.shipping.packing import repack


@value
class PinUse:
    """A step that stands for a table by its name."""

    pin: int
    """A position in `Replanning.pins`."""
    is_changed: bool
    """It is the table that a change is made to, and not an input."""


def scan(table: PinnedTable) -> Node:
    whole = Scan(table.schema, table)
    return Open(whole) if has_unknown_schema(table.version, table.schema) else whole


@value
class Replanner:
    """The program of a `Replanning`."""

    recipe: Recipe
    pins: Sequence[Pin]
    uses: Mapping[int, PinUse]
    """By the steps' numbers."""
    rules: Sequence[Rule]
    default_chunks: int
    num_slots: int | None

    def run(self, context: TaskContext) -> None:
        found = codec.decode(Repinned, context.argument)
        positions = itertools.count(found.first_table)
        pinned = [
            tuple(PinnedTable(table, next(positions), self.default_chunks) for table in tables)
            for tables in found.tables
        ]
        entries = dict(self.recipe.entries)
        for number, use in self.uses.items():
            name, tables = self.pins[use.pin].name, pinned[use.pin]
            entries[number] = Entry(
                given(Present(name, tables) if use.is_changed else scan(tables[0]))
            )
        recipe = replace(self.recipe, entries=entries)
        plan = plan_round(recipe, self.rules, self.num_slots, found.first_stage)
        context.counters.later_stages = plan.graph_stages(partial(repack, like=context.program))
