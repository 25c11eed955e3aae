"""The catalog in memory. It only ever shows what is already on the disk."""

import bisect
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypeVar

from gridbatch.model.errors import TableNotFoundError, did_you_mean
from gridbatch.storage.namenode import rows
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
        self.taken: dict[str, set[str]] = {}
        self.holds: dict[str, set[rows.HoldRow]] = {}
        """By lease."""
        self._marks: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._segments_by_table: defaultdict[str, dict[str, SegmentRow]] = defaultdict(dict)
        self._unswept: set[str] = set()

    def load(self, change: Change) -> None:
        self.apply(change)
        self.outcomes = dict(sorted(self.outcomes.items(), key=lambda item: item[1].sequence))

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

    def table_named(self, name: str) -> TableRow:
        if name not in self.listed:
            raise TableNotFoundError(
                f"There is no table {name!r}.{did_you_mean(name, self.listed)}"
            )
        return self.listed[name]

    def has_taken(self, name: str | None, commit_id: str | None) -> bool:
        return name in self.listed and commit_id in self.taken.get(self.listed[name].lineage, ())

    def segments_of(self, table: str) -> Iterable[SegmentRow]:
        """Those that only a lease still needs are among them."""
        return self._segments_by_table.get(table, {}).values()

    def chunks(self, table: TableRow, mark: int | None = None) -> list[list[SegmentRow]]:
        """The segments of each chunk in order, now or just after the change numbered `mark`."""
        mark = self.cluster.sequence if mark is None else mark
        chunks: list[list[SegmentRow]] = [[] for _ in range(table.num_chunks)]
        for segment in self.segments_of(table.id):
            if segment.born <= mark and (segment.retired is None or mark < segment.retired):
                chunks[segment.chunk].append(segment)
        for chunk in chunks:
            chunk.sort(key=lambda segment: segment.position)
        return chunks

    def hold(self, lease: str, table: str, mark: int) -> Change:
        hold = rows.HoldRow(lease, table, mark)
        return Change([] if hold in self.holds.get(lease, ()) else [hold])

    def sweep(self) -> Change:
        """Forget the segments and tables that no name and no lease leads to."""
        change = Change()
        for table_id in sorted(self._unswept):
            table, marks = self.tables.get(table_id), sorted(self._marks.get(table_id, ()))
            garbage: list[Row] = []
            if table:
                garbage += [
                    segment
                    for segment in self.segments_of(table_id)
                    if not (table.is_listed and segment.retired is None)
                    and not _is_held(segment, marks)
                ]
                garbage += [] if table.is_listed or marks else [table]
            if not garbage:
                self._unswept.remove(table_id)
            change.delete += garbage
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
                set_member(self.taken, row.lineage, row.commit_id, keep)
            case rows.HoldRow():
                self._update_hold(row, keep)
            case TableRow():
                self._update_table(row, keep)
            case SegmentRow():
                _set(self.segments, row.id, row, keep)
                _set(self._segments_by_table[row.table], row.id, row, keep)
                if row.retired is not None:
                    self._unswept.add(row.table)

    def _update_hold(self, hold: rows.HoldRow, keep: bool) -> None:
        if keep != (hold in self.holds.get(hold.lease, ())):
            set_member(self.holds, hold.lease, hold, keep)
            marks = self._marks[hold.table]
            marks[hold.mark] += 1 if keep else -1
            if not marks[hold.mark]:
                del marks[hold.mark]
                self._unswept.add(hold.table)

    def _update_table(self, table: TableRow, keep: bool) -> None:
        before = self.tables.get(table.id)
        if before and before.name and self.listed.get(before.name) is before:
            del self.listed[before.name]
        _set(self.tables, table.id, table, keep)
        if not keep:
            self._segments_by_table.pop(table.id, None)
            self._marks.pop(table.id, None)
        elif table.is_listed and table.name:
            self.listed[table.name] = table
        else:
            self._unswept.add(table.id)


def mark_of(chunks: Iterable[Iterable[SegmentRow]]) -> int:
    """The earliest change after which a table had all of these segments."""
    return max((segment.born for chunk in chunks for segment in chunk), default=0)


def _is_held(segment: SegmentRow, marks: list[int]) -> bool:
    first = bisect.bisect_left(marks, segment.born)
    return first < len(marks) and (segment.retired is None or marks[first] < segment.retired)


def _set(mapping: dict[K, R], key: K, value: R, keep: bool) -> None:
    if keep:
        mapping[key] = value
    else:
        mapping.pop(key, None)


def set_member(sets: dict[K, set[R]], key: K, member: R, keep: bool) -> None:
    members = sets.get(key, set())
    (members.add if keep else members.discard)(member)
    _set(sets, key, members, bool(members))
