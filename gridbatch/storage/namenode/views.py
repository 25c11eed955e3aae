"""The name node's state, in the terms that its callers use."""

import dataclasses

from gridbatch.model.tables import FileKind, TableVersion, Version
from gridbatch.storage.errors import LeaseExpiredError
from gridbatch.storage.messages import Whereabouts
from gridbatch.storage.namenode.catalog import count_records, dead_counts
from gridbatch.storage.namenode.roster import Node
from gridbatch.storage.namenode.rows import Saved, SegmentRow, TableRow, VersionRow
from gridbatch.storage.namenode.state import NameState
from gridbatch.storage.namenode.table_views import table_version
from gridbatch.storage.names import describe_table
from gridbatch.storage.reports import ClusterInfo, NodeInfo, TableHealth


def cluster_info(state: NameState) -> ClusterInfo:
    row = state.catalog.cluster
    return ClusterInfo(
        row.id, row.default_chunks, row.default_replicas, state.dead_after_seconds, state.problem
    )


def node_info(node: Node) -> NodeInfo:
    row, num_replicas = node.row, len(node.segments) + len(node.writing) if node.session else None
    known_as = row.id, row.address, row.rack
    return NodeInfo(
        *known_as, not row.is_dead, row.is_draining, node.disk, num_replicas, row.is_drained
    )


def outcome(state: NameState, commit_id: str) -> tuple[TableVersion, ...] | None:
    row = state.catalog.outcomes.get(commit_id)
    if row is None:
        return None
    return tuple(
        dataclasses.replace(_saved_version(state, saved), num_removed=saved.num_removed)
        for saved in row.saved
    )


def history(state: NameState, name: str) -> tuple[Version, ...]:
    kept = state.catalog.versions[state.catalog.table_named(name).lineage].values()
    return tuple(map(_version, kept))


def _version(row: VersionRow) -> Version:
    return Version(*(getattr(row, field.name) for field in dataclasses.fields(Version)))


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


def table_health(state: NameState, *, is_embedded: bool = False) -> tuple[TableHealth, ...]:
    return tuple(
        _health(state, name, table, 1 if is_embedded else table.replicas)
        for name, table in sorted(state.catalog.listed.items())
    )


def _health(state: NameState, name: str, table: TableRow, wanted: int) -> TableHealth:
    files, holders = state.catalog.files(table), state.roster.holders
    chunks: list[list[SegmentRow]] = [[] for _ in range(table.num_chunks)]
    for row in files:
        chunks[row.chunk].append(row)
    possible = replicas_wanted(state, table)
    latest = state.catalog.versions.get(table.lineage, {}).get(table.version)
    dead = dead_counts(files)
    fewest = [min((len(holders(r.id)) for r in chunk), default=table.replicas) for chunk in chunks]
    return TableHealth(
        name=name,
        index=table.layout.index if table.layout else (),
        order_by=table.layout.order_by if table.layout else (),
        replicas=table.replicas,
        num_records=count_records(files),
        num_segments=sum(row.kind is FileKind.RECORDS for row in files),
        chunk_bytes=tuple(sum(row.num_bytes for row in chunk) for chunk in chunks),
        under_replicated_chunks=tuple(at for at, n in enumerate(fewest) if 0 < n < possible),
        lost_chunks=tuple(at for at, count in enumerate(fewest) if count == 0),
        moving_chunks=tuple(
            at for at, chunk in enumerate(chunks) if any(_is_moving(state, row) for row in chunk)
        ),
        chunk_records=tuple(
            sum(r.num_records - dead.get(r.id, 0) for r in chunk if r.kind is FileKind.RECORDS)
            for chunk in chunks
        ),
        replicas_wanted=wanted,
        replicas_live=min([*fewest, wanted]),
        short_chunks=tuple(at for at, count in enumerate(fewest) if 0 < count < wanted),
        last_write=_version(latest) if latest else None,
    )


def _is_moving(state: NameState, row: SegmentRow) -> bool:
    holders, slot = state.roster.holders(row.id), state.repair.slot_of(row)
    if not holders:
        return False
    return holders != set(state.repair.homes(row)) or bool(slot and slot.nodes != slot.goal)


def _saved_version(state: NameState, saved: Saved) -> TableVersion:
    """The version that a commit gave. If no lease kept it, the table as it is now, if any."""
    table = state.catalog.tables.get(saved.table)
    if table and table.shape == saved.shape:
        then = dataclasses.replace(
            table,
            name=saved.name,
            version=saved.version,
            num_chunks=saved.num_chunks,
            mark=saved.mark,
        )
        if len(state.catalog.files(then, then.mark)) == saved.num_segments:
            return table_version(state, then)
    if table and table.is_listed:
        return table_version(state, table)
    return TableVersion(f"{saved.table}-gone", saved.name, saved.version, b"", None, (), 0)
