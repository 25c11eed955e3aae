"""Planning a job: all at once, or in rounds where some types depend on values.

A round runs as far as the types are known. Its last task settles the types that it met, plans the
next round, and hands those stages to the master, so the client need not be there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gridbatch.execution import ports
from gridbatch.execution.task import Slot, Task
from gridbatch.model.values import value
from gridbatch.plan.binding import Binding, bind
from gridbatch.plan.logical.calls import RawRead
from gridbatch.plan.logical.node import FieldSet, Node
from gridbatch.plan.logical.records import Conform, Filter, Project
from gridbatch.plan.logical.sources import Leaf, Staged
from gridbatch.plan.logical.traversal import rewrite, walk
from gridbatch.plan.logical.unknown import Open, Typing
from gridbatch.plan.physical.outputs import SETTLE, converted, evidence_port
from gridbatch.plan.physical.planner import flow_of, translate
from gridbatch.plan.physical.records import selected
from gridbatch.plan.physical.staging.drafts import Draft, drafts_read
from gridbatch.plan.physical.staging.exchange import rereadable
from gridbatch.plan.physical.staging.flow import Flow
from gridbatch.plan.physical.staging.stages import Plan
from gridbatch.plan.rules import Rule, optimize
from gridbatch.plan.rules.prune_fields import fields_needed, prune_fields
from gridbatch.plan.steps import Entry, Recipe, given
from gridbatch.udf.shipping.packing import repack

_RECORD_BY_RECORD = (Project, Filter, Conform, Open)


@value
class _Unsettled:
    evidence: Slot
    flow: Flow
    output: int
    typing: Typing
    expected: pa.Schema

    def settled(self, task: Task) -> Node:
        found = self.typing.settle(list(map(bytes, ports.read_blocks(task, self.evidence))))
        read = partial(converted, self.flow, self.output, self.typing, found)
        return with_unread_fields(Staged(found, read, self.flow.max_bytes), self.expected)


def plan_round(
    recipe: Recipe, rules: Sequence[Rule], num_slots: int | None, first_position: int = 0
) -> Plan:
    binding = bind(recipe, sketches=first_position == 0)
    if not binding.untyped:
        ends = [binding.nodes[end] for end in recipe.ends]
        return Plan(translate(optimize(ends, rules)), first_position, num_slots)
    needed = needed_fields(recipe, binding, rules)
    producers = {n: _narrowed(node.source, needed.get(node)) for n, node in binding.untyped.items()}
    kept = _kept_steps(recipe, binding)
    roots = {**producers, **{number: binding.nodes[number] for number in kept}}
    planned = translate(optimize(list(roots.values()), rules))
    flows = {number: rereadable(flow) for number, flow in zip(roots, planned, strict=True)}
    drafts = [draft for flow in flows.values() for draft in drafts_read(flow.reads)]
    plan = Plan(drafts, first_position, num_slots)

    entries, unsettled, reads = dict(recipe.entries), {}, {}
    for number, flow in flows.items():
        flow = replace(flow, reads=plan.numbered(flow.reads), loosen=None)
        if node := binding.untyped.get(number):
            flow = replace(flow, called_on=flow_of(node.source).called_on)
            unsettled[number] = _Unsettled(Slot(), flow, node.output, node.typing, node.expected)
            reads[unsettled[number].evidence] = evidence_port(flow, node.output)
            entries[number] = Entry(entries[number].verb)
        else:
            entries[number] = Entry(given(_staged(binding.nodes[number], flow)))
    rest = Recipe(entries, recipe.ends).without_unused()
    next_position = first_position + len(plan.drafts) + 1
    resume = partial(_resume, rest, unsettled, rules, num_slots, next_position)
    settling = Draft((SETTLE,), 1, resume, reads, num_parts=1)
    return Plan([*drafts, settling], first_position, num_slots)


def sketch(recipe: Recipe, rules: Sequence[Rule]) -> Plan:
    """The whole job, as far as it can be foreseen with null for the types that are not known."""
    binding = bind(recipe, sketches=True)
    if binding.doubt:
        raise binding.doubt
    needed = needed_fields(recipe, binding, rules)
    producers = {u.source: _narrowed(u.source, needed.get(u)) for u in binding.untyped.values()}
    ends = rewrite([binding.nodes[end] for end in recipe.ends], lambda n: producers.get(n, n))
    return Plan(translate(optimize(ends, rules)))


def needed_fields(
    recipe: Recipe, binding: Binding, rules: Sequence[Rule]
) -> Mapping[Node, FieldSet]:
    """The fields that the whole job needs of each node, if the sketch can tell."""
    is_whole = all(end in binding.nodes for end in recipe.ends)
    if binding.has_guessed_names or not is_whole or prune_fields not in rules:
        return {}
    return fields_needed([binding.nodes[end] for end in recipe.ends])


def with_unread_fields(read: Node, expected: pa.Schema) -> Node:
    """Nothing needs the values of the fields that were not read, but steps may name them."""
    schema = pa.schema({each.name: each.type for each in (*expected, *read.schema)})
    if not schema.names:
        return Open(read)
    return read if schema == read.schema else Conform(read, schema)


def _resume(
    rest: Recipe,
    unsettled: Mapping[int, _Unsettled],
    rules: Sequence[Rule],
    num_slots: int | None,
    first_position: int,
    task: Task,
) -> None:
    settled = {number: Entry(given(each.settled(task))) for number, each in unsettled.items()}
    recipe = Recipe({**rest.entries, **settled}, rest.ends)
    plan = plan_round(recipe, rules, num_slots, first_position)
    context = task.context
    context.counters.later_stages = plan.graph_stages(partial(repack, like=context.program))


def _narrowed(producer: Node, wanted: FieldSet | None) -> Node:
    if isinstance(producer, RawRead) and not producer.opened.source.keeps_rejects:
        return replace(producer, wanted=wanted)
    return producer


def _kept_steps(recipe: Recipe, binding: Binding) -> list[int]:
    """The steps that run in this round and are read in a later one, and must not run again."""
    running = Recipe(recipe.entries, tuple(binding.untyped)).without_unused().entries
    read_later = {
        source
        for number, entry in recipe.entries.items()
        if number not in running
        for source in entry.inputs
        if source in running and source not in binding.untyped
    }
    return [number for number in sorted(read_later) if not _is_cheap(binding.nodes[number])]


def _is_cheap(root: Node) -> bool:
    return all(
        node.is_cheap_to_reread if isinstance(node, Leaf) else isinstance(node, _RECORD_BY_RECORD)
        for node in walk([root])
    )


def _staged(node: Node, flow: Flow) -> Node:
    staged = Staged(node.schema, partial(selected, flow), flow.max_bytes)
    return replace(node, source=staged) if isinstance(node, Open) else staged
