"""How the two sides of a join come to one task: which of them moves, if any."""

from collections.abc import Sequence
from dataclasses import replace

from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Task
from gridbatch.model.errors import UsageError
from gridbatch.model.tables import DEFAULT_PARTITIONER, Layout
from gridbatch.model.units import MIB
from gridbatch.model.values import value
from gridbatch.ops.aggregate.streams import partial_aggregate
from gridbatch.plan.arrangement import Arrangement, Names, routes_alike, without_repeats
from gridbatch.plan.logical.joins import KEEPS_UNMATCHED, LEFT, RIGHT, Match
from gridbatch.plan.physical.joining.spreading import spread
from gridbatch.plan.physical.staging.bundles import end_to_end, has_small_chunks
from gridbatch.plan.physical.staging.exchange import (
    broadcast,
    chunks_for,
    chunks_to_hash,
    in_one_chunk,
    route,
    sort_chunks,
)
from gridbatch.plan.physical.staging.flow import Flow

# A broadcast side meets many chunks, so none of them can say that one of its records is unmatched.
_KINDS_THAT_BROADCAST = {RIGHT: ("inner", "left", "semi", "anti"), LEFT: ("inner", "right")}
_MAX_BROADCAST_BYTES = 8 * MIB
_USUAL_SLOT_BYTES = 1536 * MIB
_SLOT_OVER_BROADCAST = 48
_MAX_HELD_BYTES = 128 * MIB
_ALIKE = "join: both sides are partitioned alike, so nothing moves"
_STAYS = "join: this side stays, and the other comes to it"

Positions = tuple[int, ...]
"""Some of a key's fields."""


@value
class Meeting:
    """Two flows of which task i pairs chunk i."""

    sides: Sequence[Flow]
    keys: tuple[Names, Names]
    """In the order that the sides are sorted by."""
    arrangement: Arrangement
    """Of the pairs, by the left side's names."""
    held_side: int | None = None
    """This side is looked up by hashing. With none, both are sorted."""
    is_broadcast: bool = False
    """The held side is the same for every task."""
    ignores_chunks: bool = False
    """Several chunks of each side may be paired as one."""


def meet_in_order(
    match: Match,
    sides: Sequence[Flow],
    keeps_index: bool = False,
    then_by: tuple[Names, Names] = ((), ()),
) -> Meeting:
    """The pairs come as the table in docs/operators.md says. `then_by` orders a key's records."""
    left, right = sides
    if not match.keys[LEFT] and not match.is_local:
        if match.how in KEEPS_UNMATCHED[RIGHT]:
            left = in_one_chunk(left, "only all of it shows what has no match")
        sent = broadcast(right, left.num_chunks, "cartesian pairs it with every record")
        return Meeting((left, sent), match.keys, left.arrangement)
    hashed_on = _hashed_on(match, sides)
    if match.is_local:
        if left.num_chunks != right.num_chunks:
            raise UsageError(
                f"join: local=True needs equal chunk counts, but the tables have"
                f" {left.num_chunks} and {right.num_chunks}."
            )
        note = "join: local=True pairs chunk i with chunk i, so nothing moves"
        return _merged(match, [side.in_place(note) for side in sides], hashed_on[LEFT])
    if _lie_alike(sides, hashed_on):
        return _merged(match, [side.in_place(_ALIKE) for side in sides], hashed_on[LEFT], then_by)
    sizes_bytes = [float("inf") if side.max_bytes is None else side.max_bytes for side in sides]
    big, small = sorted((LEFT, RIGHT), key=lambda side: -sizes_bytes[side])
    anchors = _anchors(sides, hashed_on, (big, small))
    would_lose_index = keeps_index and (big != LEFT or not left.arrangement.layout)
    is_small = sizes_bytes[small] <= _MAX_BROADCAST_BYTES and not would_lose_index
    if is_small and big not in anchors and match.how in _KINDS_THAT_BROADCAST[small]:
        return _broadcast(match, sides, small)
    anchor = anchors[0] if anchors else None
    positions, layouts, reason = _common_layout(match, sides, anchor, left.default_chunks)
    moved = [
        flow.in_place(_STAYS) if side == anchor else route(flow, layouts[side], "join", reason)
        for side, flow in enumerate(sides)
    ]
    return _merged(match, moved, positions, then_by)


def meet_in_any_order(
    match: Match, sides: Sequence[Flow], sizes_bytes: Sequence[float], tests_keys_only: bool = False
) -> Meeting:
    """Move as little as the estimated sizes allow, and sort nothing.

    With `tests_keys_only`, all that matters of the right side is which keys it has.
    """
    big, small = sorted((LEFT, RIGHT), key=lambda side: -sizes_bytes[side])
    unsorted = [side.given(any_order=True) for side in sides]
    if not match.keys[LEFT]:
        sent = small if match.how in _KINDS_THAT_BROADCAST[small] else big
        if match.how in _KINDS_THAT_BROADCAST[sent]:
            return _broadcast(match, unsorted, sent)
    hashed_on = _hashed_on(match, sides)
    fits_whole = sizes_bytes[small] <= _max_held_bytes(sides[small])
    if _lie_alike(sides, hashed_on):
        is_light = fits_whole and has_small_chunks(sides[big], sizes_bytes[big])
        is_sorted = all(len(positions) == len(match.keys[LEFT]) for positions in hashed_on) and all(
            side.arrangement.has_runs_of(keys) for side, keys in zip(sides, match.keys, strict=True)
        )
        fits = sizes_bytes[small] / sides[small].num_chunks <= _max_held_bytes(sides[small])
        if is_sorted and not (is_light or (fits and sides[big].merges_segments)):
            return _merged(match, [side.in_place(_ALIKE) for side in sides], hashed_on[LEFT])
        return _hashed(match, [side.in_place(_ALIKE) for side in unsorted], small, is_light)
    anchors = _anchors(sides, hashed_on, (big, small))
    if tests_keys_only and match.keys[RIGHT] and anchors[:1] != [RIGHT]:
        moving = end_to_end(unsorted[RIGHT].given(cheaper_forms=True))
        keys = without_repeats(match.keys[RIGHT])
        unsorted[RIGHT] = moving.then(None, _fewer_repeats, keys, holds_memory=True)
    is_small = sizes_bytes[small] <= _max_broadcast_bytes(sides[big], sizes_bytes[big])
    if is_small and big not in anchors and match.how in _KINDS_THAT_BROADCAST[small]:
        return _broadcast(match, unsorted, small)
    anchor = anchors[0] if anchors else None
    num_chunks = chunks_for(sum(sizes_bytes), sides[LEFT].default_chunks if match.keys[LEFT] else 1)
    if match.keys[LEFT]:
        num_chunks = max(num_chunks, chunks_to_hash(sides[small], sizes_bytes[small]))
    _, layouts, reason = _common_layout(match, sides, anchor, num_chunks)
    dealt = [side for side in (big, small) if match.how in _KINDS_THAT_BROADCAST[1 - side]]
    if anchor is None and num_chunks > 1 and dealt:
        return _hashed(match, spread(unsorted, match.keys, dealt[0], num_chunks, reason), small)
    moved = [
        flow.in_place(_STAYS) if side == anchor else route(flow, layouts[side], "join", reason)
        for side, flow in enumerate(unsorted)
    ]
    is_light = fits_whole and has_small_chunks(moved[big], sizes_bytes[big])
    return _hashed(match, moved, small, is_light)


def _fewer_repeats(stream: Stream, keys: Names, task: Task) -> Stream:
    return partial_aggregate(stream, keys, (), task.workspace)


def _max_broadcast_bytes(big: Flow, big_bytes: float) -> float:
    worthwhile_bytes = max(_MAX_BROADCAST_BYTES, big_bytes / min(big.num_chunks, 4))
    return min(worthwhile_bytes, _max_held_bytes(big))


def _max_held_bytes(flow: Flow) -> float:
    """A slot builds a table of all of it, which takes several times its size in memory."""
    memory_bytes = flow.slot_memory_bytes or _USUAL_SLOT_BYTES
    return min(memory_bytes / _SLOT_OVER_BROADCAST, _MAX_HELD_BYTES)


def _hashed_on(match: Match, sides: Sequence[Flow]) -> list[Positions]:
    """For each side, the key's fields that it is partitioned by, if it is."""

    def positions(known: Arrangement, keys: Names) -> Positions:
        if known.layout and known.gathers(keys) and set(known.layout.index) <= set(keys):
            return tuple(keys.index(name) for name in known.layout.index)
        return ()

    return [positions(side.arrangement, keys) for side, keys in zip(sides, match.keys, strict=True)]


def _lie_alike(sides: Sequence[Flow], hashed_on: Sequence[Positions]) -> bool:
    layouts = [side.arrangement.layout for side in sides]
    return bool(hashed_on[LEFT]) and hashed_on[LEFT] == hashed_on[RIGHT] and routes_alike(*layouts)


def _anchors(sides: Sequence[Flow], hashed_on: Sequence[Positions], turn: Positions) -> list[int]:
    """The sides that could stay. A user's partition function never routes another table unasked."""
    layouts = {side: sides[side].arrangement.layout for side in turn if hashed_on[side]}
    return [side for side, own in layouts.items() if own and own.partitioner == DEFAULT_PARTITIONER]


def _common_layout(
    match: Match, sides: Sequence[Flow], anchor: int | None, num_chunks: int
) -> tuple[Positions, list[Layout], str]:
    positions = tuple(range(len(match.keys[LEFT])))
    reason = "neither side of the join is hashed on its key"
    if anchor is not None:
        positions, num_chunks = _hashed_on(match, sides)[anchor], sides[anchor].num_chunks
        reason = "the other side of the join already has this layout"
    layouts = []
    for keys in match.keys:
        index = tuple(keys[position] for position in positions)
        layouts.append(Layout(index, without_repeats(index, keys)[len(index) :], num_chunks))
    return positions, layouts, reason


def _broadcast(match: Match, sides: Sequence[Flow], small: int) -> Meeting:
    big = sides[1 - small].in_place("join: the other side is broadcast, so this one stays")
    big = replace(big, stays_local=big.stays_local and bool(big.arrangement.layout))
    sent = broadcast(sides[small], big.num_chunks, "it is the small side of a join")
    pair, known = ((big, sent), big.arrangement) if small == RIGHT else ((sent, big), Arrangement())
    return Meeting(pair, match.keys, known, small, is_broadcast=True, ignores_chunks=True)


def _hashed(match: Match, sides: Sequence[Flow], held_side: int, is_light: bool = False) -> Meeting:
    unsorted = replace(sides[LEFT].arrangement, order=())
    return Meeting(sides, match.keys, unsorted, held_side, ignores_chunks=is_light)


def _merged(
    match: Match, sides: Sequence[Flow], first: Positions, then_by: tuple[Names, Names] = ((), ())
) -> Meeting:
    """Sort both sides by the key, with the fields at the positions `first` leading."""
    positions = dict.fromkeys((*first, *range(len(match.keys[LEFT]))))
    left_keys, right_keys = (tuple(names[p] for p in positions) for names in match.keys)
    left = sort_chunks(sides[LEFT], left_keys + then_by[LEFT])
    right = sort_chunks(sides[RIGHT], right_keys + then_by[RIGHT])
    known = left.arrangement
    if match.how in KEEPS_UNMATCHED[RIGHT]:
        # Unmatched right records fit the left's layout only if they were routed by it.
        known = replace(Arrangement() if match.is_local else known, order=left_keys)
    return Meeting((left, right), (left_keys, right_keys), known)
