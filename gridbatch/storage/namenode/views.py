"""The name node's state, in the terms that its callers use."""

import dataclasses
from collections.abc import Sequence

from gridbatch.model.tables import Chunk, Segment, TableVersion
from gridbatch.storage.errors import LeaseExpiredError
from gridbatch.storage.messages import Whereabouts
from gridbatch.storage.namenode.roster import Node
from gridbatch.storage.namenode.rows import Saved, SegmentRow, TableRow
from gridbatch.storage.namenode.state import NameState
from gridbatch.storage.names import describe_table
from gridbatch.storage.reports import ClusterInfo, NodeInfo, TableHealth


def cluster_info(state: NameState) -> ClusterInfo:
    row = state.catalog.cluster
    return ClusterInfo(
        row.id, row.default_chunks, row.default_replicas, state.dead_after_seconds, state.problem
    )


def node_info(node: Node) -> NodeInfo:
    row, num_replicas = node.row, len(node.segments) + len(node.writing) if node.session else None
    return NodeInfo(
        row.id, row.address, row.rack, not row.is_dead, row.is_draining, node.disk, num_replicas
    )


def table_version(
    state: NameState, table: TableRow, chunks: Sequence[Sequence[SegmentRow]] | None = None
) -> TableVersion:
    def segment(row: SegmentRow) -> Segment:
        holders = _best_holders(state, row)
        return Segment(row.id, row.num_records, row.num_bytes, holders, row.statistics)

    chunks = state.catalog.chunks(table) if chunks is None else chunks
    described = tuple(Chunk(tuple(map(segment, chunk))) for chunk in chunks)
    return TableVersion(
        table.id, table.name, table.version, table.schema, table.layout, described, table.replicas
    )


def outcome(state: NameState, commit_id: str) -> tuple[TableVersion, ...] | None:
    row = state.catalog.outcomes.get(commit_id)
    return None if row is None else tuple(_saved_version(state, saved) for saved in row.saved)


def whereabouts(state: NameState, segment: str) -> Whereabouts:
    row, roster = state.catalog.segments.get(segment), state.roster
    holders = tuple(roster.nodes[node].peer for node in sorted(roster.holders(segment)))
    if row is None and not holders:
        raise LeaseExpiredError(
            "Data that was being read is no longer stored: its table was replaced, dropped or"
            " compacted, and the lease that held the old version has ended."
        )
    # A holder that has failed is declared dead within this time, unless it comes back.
    may_change = bool(holders or roster.num_awaited)
    patience_seconds = state.dead_after_seconds + 2 * state.heartbeat_seconds if may_change else 0
    return Whereabouts(describe_segment(state, segment), holders, patience_seconds)


def describe_segment(state: NameState, segment: str) -> str:
    row = state.catalog.segments.get(segment)
    if row is None:
        return "a segment that is in no table"
    return f"chunk {row.chunk} of {describe_table(state.catalog.tables[row.table].name)}"


def replicas_wanted(state: NameState, table: TableRow) -> int:
    return max(min(table.replicas, len(state.roster.members)), 1)


def table_health(state: NameState) -> tuple[TableHealth, ...]:
    return tuple(
        _health(state, name, table) for name, table in sorted(state.catalog.listed.items())
    )


def _health(state: NameState, name: str, table: TableRow) -> TableHealth:
    chunks, holders = state.catalog.chunks(table), state.roster.holders
    wanted = replicas_wanted(state, table)
    fewest = [min((len(holders(row.id)) for row in chunk), default=wanted) for chunk in chunks]
    return TableHealth(
        name=name,
        index=table.layout.index if table.layout else (),
        order_by=table.layout.order_by if table.layout else (),
        replicas=table.replicas,
        num_records=sum(row.num_records for chunk in chunks for row in chunk),
        num_segments=sum(map(len, chunks)),
        chunk_bytes=tuple(sum(row.num_bytes for row in chunk) for chunk in chunks),
        under_replicated_chunks=tuple(at for at, count in enumerate(fewest) if 0 < count < wanted),
        lost_chunks=tuple(at for at, count in enumerate(fewest) if count == 0),
        moving_chunks=tuple(
            at for at, chunk in enumerate(chunks) if any(_is_moving(state, row) for row in chunk)
        ),
    )


def _is_moving(state: NameState, row: SegmentRow) -> bool:
    holders, slot = state.roster.holders(row.id), state.repair.slot_of(row)
    if not holders:
        return False
    return holders != set(state.repair.homes(row)) or bool(slot and slot.nodes != slot.goal)


def _best_holders(state: NameState, row: SegmentRow) -> tuple[str, ...]:
    """In order of placement, and without spare replicas that are about to be deleted."""
    holders = state.roster.holders(row.id)
    homes = state.repair.homes(row) if holders else ()
    at_home = tuple(node for node in homes if node in holders)
    if homes and at_home == homes:
        return homes
    return at_home + tuple(sorted(holders - set(homes)))


def _saved_version(state: NameState, saved: Saved) -> TableVersion:
    """The version that a commit gave. If no lease kept it, the table as it is now, if any."""
    table = state.catalog.tables.get(saved.table)
    if table:
        then = dataclasses.replace(
            table, name=saved.name, version=saved.version, num_chunks=saved.num_chunks
        )
        chunks = state.catalog.chunks(then, saved.mark)
        if sum(map(len, chunks)) == saved.num_segments:
            return table_version(state, then, chunks)
        if table.is_listed:
            return table_version(state, table)
    return TableVersion(f"{saved.table}-gone", saved.name, saved.version, b"", None, (), 0)
