"""Join and Cartesian: which side moves, if any, and what the result's fields are called."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from gridbatch.columns.stream import AlignedStream, Stream
from gridbatch.execution.task import CLASH_SUFFIX, Fields, Step, Task, kept_fields
from gridbatch.model.errors import UsageError
from gridbatch.model.tables import DEFAULT_PARTITIONER, Layout
from gridbatch.model.units import MIB
from gridbatch.ops.join.streams import join_pairs, join_records
from gridbatch.plan.exchange import broadcast, partition, sort_chunks
from gridbatch.plan.flow import Arrangement, Demand, Flow, Names, listed, without_repeats
from gridbatch.plan.functions import AlignedStep, Call, Flows, call_on_aligned
from gridbatch.plan.keyed import routes_alike

LEFT, RIGHT = 0, 1
JOIN_KINDS = ("inner", "left", "right", "full", "semi", "anti")
_FILTERING_KINDS = ("semi", "anti")
# A broadcast side meets many chunks, so none of them can say that one of its records is unmatched.
_KINDS_THAT_BROADCAST = {RIGHT: ("inner", "left", "semi", "anti"), LEFT: ("inner", "right")}
_MAX_BROADCAST_BYTES = 8 * MIB

OutputField = tuple[int, str, str]
"""A side, the field's name there, and its name in the result."""


@dataclass(frozen=True)
class JoinRequest:
    on: Names | None
    right_on: Names | None
    how: str
    is_local: bool
    call: Call | None


@dataclass(frozen=True)
class _Match:
    """What a task needs to know to pair its two inputs."""

    keys: tuple[Names, Names]
    """In the order that the inputs are sorted by."""
    written_keys: tuple[Names, Names]
    how: str
    small_side: int | None = None


def join(request: JoinRequest, left: Flow, right: Flow) -> Flows:
    keys = _keys(request, left, right)
    sides = [left.requiring(keys[LEFT], "join"), right.requiring(keys[RIGHT], "join")]
    sides, match = _bring_together(request, sides, _Match(keys, keys, request.how))
    flow = side_by_side(sides[LEFT], sides[RIGHT])
    flow = replace(flow, arrangement=_arrangement(request, sides, match))
    if (call := request.call) is None:
        return (_without_function(flow, sides, match),)

    def build(demand: Demand) -> AlignedStep:
        used = call.arguments_read(demand, 1 if request.how in _FILTERING_KINDS else 2)
        fields = (*used, frozenset())[:2]
        return partial(_pairs, _build_sides(sides, fields, match, demand), fields, match)

    # A batch function meets the unmatched records last.
    reorders = call.function.batch and request.how in ("left", "right", "full")
    return call_on_aligned(call, flow, build, reorders=reorders)


def side_by_side(left: Flow, right: Flow) -> Flow:
    """The stage in which task i reads chunk i of both flows."""
    return replace(
        left,
        max_bytes=None,
        lies_with_table=left.lies_with_table or right.lies_with_table,
        stays_local=left.stays_local or right.stays_local,
        operators=left.operators + right.operators,
        notes=without_repeats(left.notes, right.notes),
    )


def sent_to_all(flow: Flow, readers: Flow, reason: str) -> Flow:
    """A flow that has all of these records in each chunk."""
    return flow.next_stage(broadcast(flow, reason), num_chunks=readers.num_chunks)


def output_fields(
    names: Sequence[Sequence[str]], keys: tuple[Names, Names] = ((), ())
) -> list[OutputField]:
    """The key once under its left name, then the other fields of each side."""
    fields = [(LEFT, name, name) for name in without_repeats(keys[LEFT], names[LEFT])]
    right_names = [name for name in names[RIGHT] if name not in keys[RIGHT]]
    taken = {*names[LEFT], *right_names}
    for name in right_names:
        new_name = name
        if name in names[LEFT]:
            while new_name in taken:
                new_name += CLASH_SUFFIX
            taken.add(new_name)
        fields.append((RIGHT, name, new_name))
    return fields


def wanted_outputs(
    outputs: list[OutputField] | None, demand: Demand
) -> tuple[list[OutputField] | None, list[Fields]]:
    """Return the result's fields that are needed, and what that needs of each side."""
    if outputs is None:
        return None, [None, None]
    wanted = [o for o in outputs if demand.fields is None or o[2] in demand.fields] or outputs[:1]
    return wanted, [frozenset(o[1] for o in wanted if o[0] == side) for side in (LEFT, RIGHT)]


def _keys(request: JoinRequest, left: Flow, right: Flow) -> tuple[Names, Names]:
    left_index, right_index = (
        f.arrangement.layout and f.arrangement.layout.index for f in (left, right)
    )
    left_keys = request.on or left_index or request.right_on or right_index
    if not left_keys:
        raise UsageError("join: neither table has an index, so name the key with on=.")
    right_keys = request.right_on or request.on or right_index or left_keys
    if len(left_keys) != len(right_keys):
        raise UsageError(
            f"join: the left key ({listed(left_keys)}) and the right key ({listed(right_keys)})"
            " have different numbers of fields. Name them with on= and right_on=."
        )
    return left_keys, right_keys


def _bring_together(
    request: JoinRequest, sides: list[Flow], match: _Match
) -> tuple[list[Flow], _Match]:
    keys = match.keys
    # For each side that is partitioned by the key: which of the key's fields it is hashed on.
    hashed_on = [_index_positions(side, names) for side, names in zip(sides, keys, strict=True)]
    layouts = [side.arrangement.layout for side in sides]
    if request.is_local:
        if sides[LEFT].num_chunks != sides[RIGHT].num_chunks:
            raise UsageError(
                f"join: local=True needs equal chunk counts, but the tables have"
                f" {sides[LEFT].num_chunks} and {sides[RIGHT].num_chunks}."
            )
        note = "join: local=True pairs chunk i with chunk i, so nothing moves"
        return _merged([side.in_place(note) for side in sides], match, hashed_on[LEFT])
    if hashed_on[LEFT] and hashed_on[LEFT] == hashed_on[RIGHT] and routes_alike(*layouts):
        note = "join: both sides are partitioned alike, so nothing moves"
        return _merged([side.in_place(note) for side in sides], match, hashed_on[LEFT])

    # A user's partition function is never applied to another table's keys unasked.
    anchors = {
        side: layout
        for side, layout in enumerate(layouts)
        if hashed_on[side] and layout and layout.partitioner == DEFAULT_PARTITIONER
    }
    bigger_first = sorted((LEFT, RIGHT), key=lambda side: -_size_bytes(sides[side]))
    small = _side_to_broadcast(request, sides, bigger_first)
    if small is not None and (1 - small) not in anchors:
        big = sides[1 - small].in_place("join: the other side is broadcast, so this one stays")
        sides[small] = sent_to_all(sides[small], big, "it is the small side of a join")
        sides[1 - small] = replace(
            big, stays_local=big.stays_local and bool(big.arrangement.layout)
        )
        return sides, replace(match, small_side=small)

    anchor = next((side for side in bigger_first if side in anchors), None)
    if anchor is None:
        positions, num_chunks = tuple(range(len(keys[LEFT]))), sides[LEFT].default_chunks
        reason = "neither side of the join is hashed on its key"
    else:
        positions, num_chunks = hashed_on[anchor], anchors[anchor].num_chunks
        reason = "the other side of the join already has this layout"
        sides[anchor] = sides[anchor].in_place("join: this side stays, and the other comes to it")
    for side in (LEFT, RIGHT):
        if side != anchor:
            index = tuple(keys[side][position] for position in positions)
            rest = without_repeats(index, keys[side])[len(index) :]
            sides[side] = partition(sides[side], Layout(index, rest, num_chunks), "join", reason)
    return _merged(sides, match, positions)


def _index_positions(flow: Flow, keys: Names) -> tuple[int, ...]:
    layout = flow.arrangement.layout
    if layout and flow.arrangement.gathers(keys) and set(layout.index) <= set(keys):
        return tuple(keys.index(name) for name in layout.index)
    return ()


def _size_bytes(flow: Flow) -> float:
    return float("inf") if flow.max_bytes is None else flow.max_bytes


def _side_to_broadcast(
    request: JoinRequest, sides: list[Flow], bigger_first: list[int]
) -> int | None:
    big, small = bigger_first
    if (
        request.call
        and request.call.keeps_index
        and (big != LEFT or not sides[LEFT].arrangement.layout)
    ):
        return None
    is_small = _size_bytes(sides[small]) <= _MAX_BROADCAST_BYTES
    return small if is_small and request.how in _KINDS_THAT_BROADCAST[small] else None


def _merged(sides: list[Flow], match: _Match, first: tuple[int, ...]) -> tuple[list[Flow], _Match]:
    """Sort both sides by the key, with the fields at the positions `first` leading."""
    positions = dict.fromkeys((*first, *range(len(match.keys[LEFT]))))
    left_keys, right_keys = (tuple(names[p] for p in positions) for names in match.keys)
    sides = [
        sort_chunks(sides[LEFT], left_keys, "join"),
        sort_chunks(sides[RIGHT], right_keys, "join"),
    ]
    return sides, replace(match, keys=(left_keys, right_keys))


def _arrangement(request: JoinRequest, sides: list[Flow], match: _Match) -> Arrangement:
    if match.small_side == LEFT:
        return Arrangement()
    known = sides[LEFT].arrangement
    if request.how not in ("right", "full"):
        return known
    # Unmatched right records fit the left's layout only if they were routed by it.
    if request.is_local:
        return Arrangement(order=match.keys[LEFT])
    return Arrangement(known.layout, known.together, match.keys[LEFT])


def _without_function(flow: Flow, sides: list[Flow], match: _Match) -> Flow:
    left_names, right_names = sides[LEFT].fields, sides[RIGHT].fields
    is_filter = match.how in _FILTERING_KINDS
    outputs = None
    if left_names is not None and (is_filter or right_names is not None):
        outputs = _joined_fields(left_names, right_names or (), match)

    def build(demand: Demand) -> Step:
        wanted, fields = wanted_outputs(outputs, demand)
        if is_filter:
            fields[RIGHT] = frozenset()
        return partial(_records, _build_sides(sides, fields, match, demand), wanted, match)

    return flow.then(
        "join",
        build,
        fields=outputs and tuple(name for _, _, name in outputs),
        max_bytes=sides[LEFT].max_bytes if is_filter else None,
    )


def _joined_fields(left: Sequence[str], right: Sequence[str], match: _Match) -> list[OutputField]:
    if match.how in _FILTERING_KINDS:
        return output_fields((left, ()))
    return output_fields((left, right), match.written_keys)


def _build_sides(
    sides: list[Flow], fields: Sequence[Fields], match: _Match, demand: Demand
) -> list[Step]:
    demand.holding_memory()
    return [
        side.build(demand.just(names).plus(keys))
        for side, names, keys in zip(sides, fields, match.keys, strict=True)
    ]


def _records(
    sides: list[Step], outputs: list[OutputField] | None, match: _Match, task: Task
) -> Stream:
    left = sides[LEFT](task)
    left_is_unknown = task.accepts_any_field
    right = sides[RIGHT](task)
    if not outputs:
        outputs = _joined_fields(left.schema.names, right.schema.names, match)
        if left_is_unknown:
            task.unsuffixed_fields |= {new for at, old, new in outputs if (at, old) == (RIGHT, new)}
    return join_records(
        left, right, *match.keys, match.how, task.workspace, outputs, small_side=match.small_side
    )


def _pairs(sides: list[Step], fields: Sequence[Fields], match: _Match, task: Task) -> AlignedStream:
    left, right = (side(task) for side in sides)
    return join_pairs(
        left,
        right,
        *match.keys,
        match.how,
        task.workspace,
        left_fields=kept_fields(left.schema, fields[LEFT]),
        right_fields=kept_fields(right.schema, fields[RIGHT]),
        small_side=match.small_side,
    )
