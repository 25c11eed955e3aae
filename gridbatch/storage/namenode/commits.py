"""The rules for changing tables. Each function checks, and returns the change to make."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping

from gridbatch.model.errors import ProtocolError, TableExistsError, UsageError
from gridbatch.model.tables import Commit, SaveMode, Segment, TableChange, Target
from gridbatch.storage.errors import LeaseExpiredError
from gridbatch.storage.namenode import erasure, versions
from gridbatch.storage.namenode.catalog import Catalog, count_records
from gridbatch.storage.namenode.rows import Change, OutcomeRow, Row, Saved
from gridbatch.storage.namenode.table_edit import TableEdit
from gridbatch.storage.names import check_table_name, describe_table
from gridbatch.storage.stamps import make_stamp, stamp_of

MAX_OUTCOMES = 100_000


def check_target(target: Target) -> None:
    if target.name is not None:
        check_table_name(target.name)
    if target.replicas is not None and target.replicas < 1:
        raise UsageError(f"A table needs at least 1 replica, not {target.replicas}.")


def commit(catalog: Catalog, request: Commit, clock_us: int, *, settles: bool) -> Change:
    """`settles` says that a compaction leaves nothing for a later one to finish."""
    check_commit(request)
    is_named = any(change.target.name is not None for change in request.changes)
    cluster = catalog.advanced(is_commit=is_named)
    cause = versions.Cause(clock_us, request.commit_id, request.job_id)
    result, saved = Change([cluster]), []
    if any(change.target.mode is SaveMode.ERASE for change in request.changes):
        check_segments(catalog, request, request.changes)
        erased, version = erasure.erase(catalog, request, cause)
        return result + erased + outcome(catalog, request.id, (version,))
    for number, change in enumerate(request.changes):
        edit = TableEdit(catalog, change, f"{make_stamp(cluster.run, cluster.sequence)}-{number}")
        num_removed = 0
        if not catalog.has_taken(change.target.name, request.commit_id):
            check_segments(catalog, request, [change])
            result.put += edit.make(settles)
            if edit.table.is_listed:
                recorded, num_removed = _recorded(catalog, edit, change.target, cause)
                result += recorded
        saved.append(Saved.of(edit.table, cluster.sequence, len(edit.files), num_removed))
        for lease in (request.reader_lease, None if edit.table.is_listed else request.lease):
            if lease in catalog.leases:
                result += catalog.hold(lease, edit.table.id, cluster.sequence)
    return result + outcome(catalog, request.id, tuple(saved))


def _recorded(
    catalog: Catalog, edit: TableEdit, target: Target, cause: versions.Cause
) -> tuple[Change, int]:
    """What an edit leaves in its table's history, and the number of records that it removed."""
    table, entry = edit.table, None
    if edit.before is None or table.version > edit.before.version:
        operation, num_records = (
            target.operation or target.mode.value,
            count_records(edit.files.values()),
        )
        entry = versions.record(catalog, table, operation, cause, edit.num_added, num_records)
    change = versions.expire(table, versions.history(catalog, table), cause.clock_us, entry)
    if cause.commit_id is not None:
        change.put.append(versions.take(catalog, table, cause.commit_id))
    return change, entry.records_removed if entry else 0


def revert(catalog: Catalog, request_id: str, wanted: Mapping[str, int], clock_us: int) -> Change:
    changes = (versions.revert(catalog, name, number, clock_us) for name, number in wanted.items())
    return sum(changes, Change([catalog.advanced(is_commit=True)])) + outcome(catalog, request_id)


def drop(catalog: Catalog, request_id: str, name: str) -> Change:
    table = catalog.table_named(name)
    past: list[Row] = [*catalog.taken.get(table.lineage, {}).values()]
    return Change(
        put=[catalog.advanced(is_commit=True), dataclasses.replace(table, is_listed=False)],
        delete=[*past, *versions.history(catalog, table)],
    ) + outcome(catalog, request_id)


def rename(catalog: Catalog, request_id: str, old: str, new: str) -> Change:
    check_table_name(new)
    table = catalog.table_named(old)
    if new != old and new in catalog.listed:
        raise TableExistsError(f"There is already a table {new!r}. Drop it first.")
    renamed = dataclasses.replace(table, name=new)
    return Change([catalog.advanced(is_commit=True), renamed]) + outcome(catalog, request_id)


def outcome(catalog: Catalog, request_id: str, saved: tuple[Saved, ...] = ()) -> Change:
    excess = max(len(catalog.outcomes) + 1 - MAX_OUTCOMES, 0)
    return Change(
        put=[OutcomeRow(request_id, catalog.cluster.sequence + 1, saved)],
        delete=list(itertools.islice(catalog.outcomes.values(), excess)),
    )


def segments_in(changes: Iterable[TableChange]) -> list[Segment]:
    return [segment for change in changes for chunk in change.chunks for segment in chunk.segments]


def check_commit(request: Commit) -> None:
    for change in request.changes:
        check_target(change.target)
    targets = (change.target for change in request.changes)
    names = [each.name for each in targets if each.name and each.mode is not SaveMode.ERASE]
    if len(set(names)) < len(names):
        raise UsageError("One commit cannot change the same table twice.")
    segments = segments_in(request.changes)
    if len({segment.id for segment in segments}) < len(segments):
        raise ProtocolError("A commit names the same segment twice.")


def check_segments(catalog: Catalog, request: Commit, changes: Iterable[TableChange]) -> None:
    lease = catalog.leases.get(request.lease)
    if lease is None and request.id == request.lease:  # Even a job that wrote no file.
        raise LeaseExpiredError(f"Job {request.id} ended before its commit. Nothing was changed.")
    for change, segment in ((each, file) for each in changes for file in segments_in([each])):
        if lease is None or stamp_of(segment.id) != lease.stamp:
            raise LeaseExpiredError(
                f"The lease of this write to {describe_table(change.target.name)} ended before its"
                " commit, so its data may have been collected. Nothing was changed: run it again."
            )
        if segment.id in catalog.segments:
            raise ProtocolError(f"Segment {segment.id} is already part of a table.")
