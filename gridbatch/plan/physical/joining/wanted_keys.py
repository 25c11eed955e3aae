"""Let the scan of a join's large side skip what the keys of its small side cannot match."""

from dataclasses import replace

from gridbatch.execution.wanted_keys import MAX_RECORDS, KeyUse, WantedKeys, is_usable
from gridbatch.plan.arrangement import listed
from gridbatch.plan.estimates import estimate
from gridbatch.plan.logical.calls import JoinCall
from gridbatch.plan.logical.joins import KEEPS_UNMATCHED, LEFT, RIGHT, Join
from gridbatch.plan.physical.joining.meeting import Meeting
from gridbatch.plan.physical.staging.flow import Origins

_MIN_SIZE_RATIO = 8
_MIN_LARGE_RECORDS = 50_000
"""Fewer make about one row group, so there is nothing to skip."""
_VALUES_PER_TESTED_KEY = 10_000


def with_wanted_keys(node: Join | JoinCall, meeting: Meeting) -> Meeting:
    sizes = [estimate(side) for side in node.inputs]
    small, large = sorted((LEFT, RIGHT), key=lambda side: sizes[side].records)
    least_records = max(_MIN_LARGE_RECORDS, _MIN_SIZE_RATIO * sizes[small].records)
    is_lopsided = sizes[small].records <= MAX_RECORDS and sizes[large].records >= least_records
    if not is_lopsided or node.match.how in KEEPS_UNMATCHED[large] or meeting.held_side == large:
        return meeting
    flow, uses = meeting.sides[large], []
    for own, theirs in zip(meeting.keys[small], meeting.keys[large], strict=True):
        if theirs not in flow.origins:
            continue
        scan, stored = flow.origins[theirs]
        if scan in flow.reads and is_usable(node.inputs[small].types[own], stored.type):
            max_tested = int(sizes[large].num_values([theirs]) // _VALUES_PER_TESTED_KEY)
            uses.append(KeyUse(own, scan, stored, max_tested))
    if not uses:
        return meeting
    wanted = WantedKeys(meeting.sides[small].step, flow.step, uses, meeting.is_broadcast)
    note = f"join: the scan skips what the other side's {listed([u.name for u in uses])} rules out"
    sides = {
        small: replace(meeting.sides[small], step=wanted.small_side, loosen=None),
        large: replace(flow.noting(note), step=wanted.large_side, loosen=None),
    }
    return replace(meeting, sides=(sides[LEFT], sides[RIGHT]))


def joined_origins(node: Join, meeting: Meeting) -> Origins:
    """Without a record of one side, only its own pairs go, unless its partners are then kept.

    A held side may be built once for many tasks, so it must be the same in all.
    """
    origins = {}
    for side, source, name in node.outputs:
        own, other = meeting.sides[side].origins.get(source), meeting.sides[1 - side]
        is_free = node.match.how not in KEEPS_UNMATCHED[1 - side] and side != meeting.held_side
        if own is not None and is_free and own[0] not in other.reads:
            origins[name] = own
    return origins
