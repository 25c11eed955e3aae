"""Committing an erasure: files of any version give way to copies that lack some records."""

import dataclasses
from collections.abc import Mapping

from gridbatch.model.tables import Commit, Segment
from gridbatch.storage.errors import TableInUseError
from gridbatch.storage.namenode import versions
from gridbatch.storage.namenode.catalog import Catalog, count_records
from gridbatch.storage.namenode.rows import Change, HoldRow, Saved, SegmentRow, TableRow
from gridbatch.storage.namenode.table_edit import outdated


def erase(catalog: Catalog, request: Commit, cause: versions.Cause) -> tuple[Change, Saved]:
    """The request has a change for the present table, and for each kept one that it replaced."""
    name, sequence = request.changes[0].target.name, catalog.cluster.sequence + 1
    present = catalog.listed.get(name or "")
    planned_on = [(each.target.table_id, each.target.mark) for each in request.changes]
    if present is None or (present.id, present.mark) not in planned_on:
        raise outdated(name)
    tables = [table for table in catalog.tables.values() if table.lineage == present.lineage]
    change = Change(delete=[*_holds_to_end(catalog, request, present, tables)])
    copies = {
        old: file
        for each in request.changes
        for chunk in each.chunks
        for file in chunk.segments
        for old in (file.role.replaces if file.role else ())
    }
    files: dict[str, list[SegmentRow]] = {table.id: [] for table in tables}
    for row in (row for table in tables for row in catalog.segments_of(table.id)):
        if row.id in copies:
            change.delete.append(row)
            if not copies[row.id].num_records:
                continue
            row = _swapped(row, copies)
            change.put.append(row)
        files[row.table].append(row)

    def count_at(table: TableRow) -> int:
        return count_records([r for r in files[table.id] if r.is_live_at(table.mark)])

    table = dataclasses.replace(
        present, version=present.version + bool(copies), mark=sequence, erased=sequence
    )
    change.put += [dataclasses.replace(each, erased=sequence) for each in tables] + [table]
    num_removed = 0
    if copies:
        recounted = [
            dataclasses.replace(row, num_records=count_at(versions.as_it_was(catalog, row)))
            for row in versions.history(catalog, present)
        ]
        entry = versions.record(catalog, table, "erase", cause, 0, count_at(table))
        expired = versions.expire(table, recounted, cause.clock_us, entry)
        change += Change([*recounted[len(expired.delete) :]]) + expired
        num_removed = entry.records_removed
    num_files = sum(row.retired is None for row in files[table.id])
    return change, Saved.of(table, sequence, num_files, num_removed)


def _holds_to_end(
    catalog: Catalog, request: Commit, present: TableRow, tables: list[TableRow]
) -> list[HoldRow]:
    ids = {table.id for table in tables}
    holds = [hold for held in catalog.holds.values() for hold in held if hold.table in ids]
    willing = {request.lease, request.reader_lease, *request.yielding_leases}
    if any(hold.lease not in willing for hold in holds):
        raise TableInUseError(
            f"Nothing was erased from {present.name!r}: a job is reading it, or another client"
            " holds a version of it, from a snapshot or a save. Erase again once that has ended."
        )
    return holds


def _swapped(row: SegmentRow, copies: Mapping[str, Segment]) -> SegmentRow:
    copy = copies[row.id]
    dead = copy.role.dead if copy.role else ()
    return dataclasses.replace(
        row,
        id=copy.id,
        num_records=copy.num_records,
        num_bytes=copy.num_bytes,
        statistics=b"" if dead else copy.statistics,
        dead=tuple((copies[old].id if old in copies else old, count) for old, count in dead),
    )
