"""The catalog in memory. It only ever shows what is already on the disk."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import TypeVar

from gridbatch.model.errors import TableNotFoundError, did_you_mean
from gridbatch.model.tables import FileKind
from gridbatch.storage.namenode import rows
from gridbatch.storage.namenode.holds import Holds
from gridbatch.storage.namenode.rows import Change, Row, SegmentRow, TableRow
from gridbatch.storage.stamps import make_stamp, split_stamp

K = TypeVar("K")
R = TypeVar("R")


class Catalog:
    cluster: rows.ClusterRow

    def __init__(self) -> None:
        self.past_runs: dict[str, rows.PastRunRow] = {}
        self.leases: dict[str, rows.LeaseRow] = {}
        self.open_stamps: dict[str, rows.LeaseRow] = {}
        self.disowned: dict[str, rows.DisownedRow] = {}
        self.tables: dict[str, TableRow] = {}
        self.listed: dict[str, TableRow] = {}
        """By name."""
        self.segments: dict[str, SegmentRow] = {}
        self.outcomes: dict[str, rows.OutcomeRow] = {}
        """Oldest first."""
        self.nodes: dict[str, rows.NodeRow] = {}
        self.groups: dict[int, rows.GroupRow] = {}
        self.taken: dict[str, dict[str, rows.TakenRow]] = {}
        """By lineage, as are `versions`."""
        self.versions: dict[str, dict[int, rows.VersionRow]] = {}
        """Oldest first."""
        self.holds: dict[str, set[rows.HoldRow]] = {}
        """By lease."""
        self._held = Holds()
        self._segments_by_table: defaultdict[str, dict[str, SegmentRow]] = defaultdict(dict)
        self._live_by_table: defaultdict[str, dict[str, SegmentRow]] = defaultdict(dict)

    def load(self, change: Change) -> None:
        self.apply(change)
        self.outcomes = dict(sorted(self.outcomes.items(), key=lambda item: item[1].sequence))
        self.versions = {key: dict(sorted(kept.items())) for key, kept in self.versions.items()}

    def apply(self, change: Change) -> None:
        for row in change.delete:
            self._update(row, keep=False)
        for row in change.put:
            self._update(row, keep=True)

    def advanced(self, *, is_commit: bool = False) -> rows.ClusterRow:
        """The cluster's row, as the next numbered change puts it."""
        sequence = self.cluster.sequence + 1
        stamp = make_stamp(self.cluster.run, sequence) if is_commit else self.cluster.last_commit
        return dataclasses.replace(self.cluster, sequence=sequence, last_commit=stamp)

    def has_lived_through(self, stamp: str) -> bool:
        run, sequence = split_stamp(stamp)
        if run == self.cluster.run:
            return sequence <= self.cluster.sequence
        return run in self.past_runs and sequence <= self.past_runs[run].last_sequence

    def is_older_than(self, stamp: str) -> bool:
        """Whether the stamp is of a later catalog, other than one that was given up."""
        past = self.past_runs.get(split_stamp(stamp)[0])
        return not self.has_lived_through(stamp) and not (past and past.is_cut_short)

    def table_named(self, name: str) -> TableRow:
        if name not in self.listed:
            raise TableNotFoundError(
                f"There is no table {name!r}.{did_you_mean(name, self.listed)}"
            )
        return self.listed[name]

    def has_taken(self, name: str | None, commit_id: str | None) -> bool:
        table = self.listed.get(name or "")
        row = self.taken.get(table.lineage, {}).get(commit_id or "") if table else None
        return row is not None and row.is_taken_at(self.cluster.sequence)

    def segments_of(self, table: str) -> Iterable[SegmentRow]:
        """Those that only a lease or a kept version needs are among them."""
        return self._segments_by_table.get(table, {}).values()

    def files(self, table: TableRow, mark: int | None = None) -> list[SegmentRow]:
        """Those of every kind, now or just after the change numbered `mark`."""
        if mark is None or mark >= self.tables[table.id].mark:
            return list(self._live_by_table.get(table.id, {}).values())
        return [row for row in self.segments_of(table.id) if row.is_live_at(mark)]

    def chunks(self, table: TableRow) -> list[list[SegmentRow]]:
        """The segments of records that each chunk has now, in order."""
        return by_chunk(self.files(table), table.num_chunks)

    def hold(self, lease: str, table: str, mark: int) -> Change:
        hold = rows.HoldRow(lease, table, mark)
        return Change([] if hold in self.holds.get(lease, ()) else [hold])

    def sweep(self) -> Change:
        """Forget the segments and tables that no name, kept version or lease leads to."""
        change, held = Change(), self._held
        for segment_id in sorted(held.loose_segments):
            row = self.segments.get(segment_id)
            if row is None or (row.retired is None and self.tables[row.table].is_listed):
                held.loose_segments.remove(segment_id)
            elif not held.adopt(row):
                change.delete.append(row)
        for table_id in sorted(held.loose_tables):
            table = self.tables.get(table_id)
            if table is None or table.is_listed or held.holds_table(table_id):
                held.loose_tables.remove(table_id)
            else:
                change.delete.append(table)
        return change

    def _update(self, row: Row, keep: bool) -> None:
        match row:
            case rows.ClusterRow():
                self.cluster = row
            case rows.PastRunRow():
                _set(self.past_runs, row.id, row, keep)
            case rows.LeaseRow():
                _set(self.leases, row.id, row, keep)
                _set(self.open_stamps, row.stamp, row, keep)
            case rows.DisownedRow():
                _set(self.disowned, row.id, row, keep)
            case rows.OutcomeRow():
                _set(self.outcomes, row.id, row, keep)
            case rows.NodeRow():
                _set(self.nodes, row.id, row, keep)
            case rows.GroupRow():
                _set(self.groups, row.id, row, keep)
            case rows.TakenRow():
                _set_within(self.taken, row.lineage, row.commit_id, row, keep)
            case rows.VersionRow():
                self._update_version(row, keep)
            case rows.HoldRow():
                self._update_hold(row, keep)
            case TableRow():
                self._update_table(row, keep)
            case SegmentRow():
                self._update_segment(row, keep)

    def _update_hold(self, hold: rows.HoldRow, keep: bool) -> None:
        if keep != (hold in self.holds.get(hold.lease, ())):
            set_member(self.holds, hold.lease, hold, keep)
            (self._held.add if keep else self._held.remove)(hold.table, hold.mark)

    def _update_version(self, row: rows.VersionRow, keep: bool) -> None:
        before = self.versions.get(row.lineage, {}).get(row.version)
        for table, mark in row.holds if keep else ():
            self._held.add(table, mark)
        for table, mark in before.holds if before else ():
            self._held.remove(table, mark)
        _set_within(self.versions, row.lineage, row.version, row, keep)

    def _update_table(self, table: TableRow, keep: bool) -> None:
        before = self.tables.get(table.id)
        if before and before.name and self.listed.get(before.name) is before:
            del self.listed[before.name]
        _set(self.tables, table.id, table, keep)
        if not keep:
            self._segments_by_table.pop(table.id, None)
            self._live_by_table.pop(table.id, None)
        elif table.is_listed and table.name:
            self.listed[table.name] = table
        else:
            self._held.loose_tables.add(table.id)
            self._held.loose_segments.update(self._live_by_table.get(table.id, ()))

    def _update_segment(self, row: SegmentRow, keep: bool) -> None:
        _set(self.segments, row.id, row, keep)
        _set(self._segments_by_table[row.table], row.id, row, keep)
        _set(self._live_by_table[row.table], row.id, row, keep and row.retired is None)
        if keep:
            self._held.loose_segments.add(row.id)


def by_chunk(
    files: Iterable[SegmentRow], num_chunks: int, kind: FileKind = FileKind.RECORDS
) -> list[list[SegmentRow]]:
    chunks: list[list[SegmentRow]] = [[] for _ in range(num_chunks)]
    for row in files:
        if row.kind is kind:
            chunks[row.chunk].append(row)
    for chunk in chunks:
        chunk.sort(key=lambda row: row.position)
    return chunks


def dead_counts(files: Iterable[SegmentRow]) -> dict[str, int]:
    """By segment. It may name some that have since been compacted."""
    return {segment: num_dead for row in files for segment, num_dead in row.dead}


def count_records(files: Collection[SegmentRow]) -> int:
    dead = dead_counts(files)
    return sum(r.num_records - dead.get(r.id, 0) for r in files if r.kind is FileKind.RECORDS)


def mark_of(chunks: Iterable[Iterable[SegmentRow]]) -> int:
    """The earliest change after which a table had all of these segments."""
    return max((segment.born for chunk in chunks for segment in chunk), default=0)


def _set(mapping: dict[K, R], key: K, value: R, keep: bool) -> None:
    if keep:
        mapping[key] = value
    else:
        mapping.pop(key, None)


def _set_within(outer: dict[str, dict[K, R]], name: str, key: K, value: R, keep: bool) -> None:
    inner = outer.get(name, {})
    _set(inner, key, value, keep)
    _set(outer, name, inner, bool(inner))


def set_member(sets: dict[K, set[R]], key: K, member: R, keep: bool) -> None:
    members = sets.get(key, set())
    (members.add if keep else members.discard)(member)
    _set(sets, key, members, bool(members))
