"""A table's history: recording versions, finding them, going back to them, and letting them go."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta

from gridbatch.model.errors import TableNotFoundError, UsageError
from gridbatch.model.values import value
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.rows import Change, TableRow, TakenRow, VersionRow
from gridbatch.storage.namenode.shapes import schema_of

_EPOCH = datetime.fromtimestamp(0, UTC)


@value
class Cause:
    """What a commit has in common for all of its tables."""

    clock_us: int
    commit_id: str | None = None
    job_id: str | None = None


def record(
    catalog: Catalog,
    table: TableRow,
    operation: str,
    cause: Cause,
    num_added: int,
    num_records: int,
) -> VersionRow:
    """The entry for a table's new version. `expire` then lets go of any that are not kept."""
    last = latest(catalog, table) if table.lineage in catalog.versions else None
    return VersionRow(
        table.lineage,
        table.version,
        table.id,
        table.mark,
        max(cause.clock_us, last.committed_at_us + 1) if last else cause.clock_us,
        operation,
        cause.commit_id,
        cause.job_id,
        num_added,
        (last.num_records if last else 0) + num_added - num_records,
        num_records,
        table.num_chunks,
        table.shape,
        table.layout,
        last.table if last else None,
    )


def latest(catalog: Catalog, table: TableRow) -> VersionRow:
    return next(reversed(catalog.versions[table.lineage].values()))


def history(catalog: Catalog, table: TableRow) -> Collection[VersionRow]:
    return catalog.versions.get(table.lineage, {}).values()


def expire(
    table: TableRow, kept: Iterable[VersionRow], clock_us: int, new: VersionRow | None = None
) -> Change:
    """Put `new` in, and take out each version whose successor has been there for long enough."""
    added = [new] if new else []
    change, oldest = Change([*added]), None
    for row, successor in itertools.pairwise(itertools.chain(kept, added)):
        if table.keep_seconds and clock_us < successor.committed_at_us + table.keep_seconds * 1e6:
            break
        change.delete.append(row)
        oldest = successor
    if oldest:
        change.put.append(dataclasses.replace(oldest, follows=None))
    return change


def expire_all(catalog: Catalog, clock_us: int) -> Change:
    keeping = (table for table in catalog.listed.values() if table.keep_seconds)
    return sum((expire(table, history(catalog, table), clock_us) for table in keeping), Change())


def find(catalog: Catalog, name: str, version: int | None, at_us: int | None = None) -> VersionRow:
    """By number, or as of a time, or else the latest."""
    table = catalog.table_named(name)
    kept = catalog.versions[table.lineage]
    if version is not None:
        found, wanted = kept.get(version), f"version {version}"
    elif at_us is not None:
        found = next((row for row in reversed(kept.values()) if row.committed_at_us <= at_us), None)
        wanted = f"version as of {_spell(at_us)}"
    else:
        return latest(catalog, table)
    if found:
        return found
    first = next(iter(kept.values()))
    which = f"Only version {first.version} is"
    if len(kept) > 1:
        which = f"Versions {first.version} to {table.version} are"
    advice = "" if table.keep_seconds else " To keep older ones, save or alter it with keep=."
    raise TableNotFoundError(
        f"The table {name!r} has no {wanted}. {which} kept, from {_spell(first.committed_at_us)}"
        f" on.{advice}"
    )


def span(catalog: Catalog, name: str, since: int, until: int | None) -> list[VersionRow]:
    """The versions from one to another, with both."""
    first, last = find(catalog, name, since), find(catalog, name, until)
    if first.version > last.version:
        raise UsageError(f"changes: since={since} is later than until={until}.")
    kept = catalog.versions[first.lineage]
    return [kept[number] for number in range(first.version, last.version + 1)]


def holds(catalog: Catalog, rows: Sequence[VersionRow]) -> set[tuple[str, int]]:
    """The tables and marks by which to read some versions in a row, and what each changed."""
    last = as_it_was(catalog, rows[-1])
    return {(last.id, last.mark), *(hold for row in rows[1:] for hold in row.holds)}


def as_it_was(catalog: Catalog, version: VersionRow) -> TableRow:
    """The table at a kept version. Its `mark` is the last at which that was the latest."""
    table = catalog.tables[version.table]
    successor = catalog.versions[version.lineage].get(version.version + 1)
    if successor is None:
        return table
    return dataclasses.replace(
        table,
        version=version.version,
        schema=schema_of(table, version.shape),
        layout=version.layout,
        num_chunks=version.num_chunks,
        shape=version.shape,
        mark=successor.mark - 1,
    )


def revert(catalog: Catalog, name: str, number: int, clock_us: int) -> Change:
    present, version = catalog.table_named(name), find(catalog, name, number)
    then, sequence = as_it_was(catalog, version), catalog.cluster.sequence + 1
    table = dataclasses.replace(
        then,
        name=name,
        is_listed=True,
        version=present.version + 1,
        replicas=present.replicas,
        keep_seconds=present.keep_seconds,
        mark=sequence,
        reverted=sequence,
    )
    change = Change(
        [] if table.id == present.id else [dataclasses.replace(present, is_listed=False)]
    )
    wanted, live = catalog.files(then, then.mark), catalog.files(then)
    wanted_ids = {row.id for row in wanted}
    change.put += [
        dataclasses.replace(row, retired=sequence) for row in live if row.id not in wanted_ids
    ]
    change.put += [
        dataclasses.replace(
            row, born=sequence, retired=None, earlier=(*row.earlier, (row.born, row.retired))
        )
        for row in wanted
        if row.retired is not None
    ]
    change.put += [
        dataclasses.replace(row, marks=(*row.marks, sequence))
        for row in catalog.taken.get(table.lineage, {}).values()
        if row.is_taken_at(version.mark) != row.is_taken_at(sequence)
    ]
    num_added = _num_restored(catalog, version)
    entry = record(catalog, table, "revert", Cause(clock_us), num_added, version.num_records)
    return change + Change([table]) + expire(table, history(catalog, table), clock_us, entry)


def take(catalog: Catalog, table: TableRow, commit_id: str) -> TakenRow:
    freed = catalog.taken.get(table.lineage, {}).get(commit_id)
    return TakenRow(table.lineage, commit_id, (*(freed.marks if freed else ()), table.mark))


def _num_restored(catalog: Catalog, version: VersionRow) -> int:
    """Undoing the later versions takes out what they added, and puts back the rest."""
    later = [row for row in catalog.versions[version.lineage].values() if row.mark > version.mark]
    if not later:
        return 0
    num_staying = max(0, later[-1].num_records - sum(row.records_added for row in later))
    return max(0, version.num_records - num_staying)


def _spell(clock_us: int) -> str:
    return (_EPOCH + timedelta(microseconds=clock_us)).isoformat(sep=" ")
