"""The rules for changing tables. Each function checks, and returns the change to make."""

import dataclasses
import itertools
from collections.abc import Iterable

from gridbatch.model.errors import ConflictError, ProtocolError, TableExistsError, UsageError
from gridbatch.model.tables import (
    PLAIN_CHUNK_BYTES,
    Commit,
    Layout,
    SaveMode,
    Segment,
    TableChange,
    Target,
)
from gridbatch.model.units import MIB
from gridbatch.storage.errors import LeaseExpiredError
from gridbatch.storage.namenode.catalog import Catalog, mark_of
from gridbatch.storage.namenode.rows import (
    Change,
    OutcomeRow,
    Row,
    Saved,
    SegmentRow,
    TableRow,
    TakenRow,
)
from gridbatch.storage.names import check_table_name, describe_table
from gridbatch.storage.stamps import make_stamp, split_stamp, stamp_of

MAX_OUTCOMES = 100_000
_OWN_CHUNK_BYTES = 4 * MIB


def check_target(target: Target) -> None:
    if target.name is not None:
        check_table_name(target.name)
    if target.replicas is not None and target.replicas < 1:
        raise UsageError(f"A table needs at least 1 replica, not {target.replicas}.")


def existing_table(catalog: Catalog, target: Target) -> TableRow | None:
    if target.mode is SaveMode.COMPACT and target.table_id:
        table = catalog.tables.get(target.table_id)  # It may have been renamed meanwhile.
        return table if table and table.is_listed else None
    return catalog.listed.get(target.name or "")


def replicas_for(catalog: Catalog, target: Target) -> int:
    table = existing_table(catalog, target)
    if table and target.mode is SaveMode.COMPACT:
        return table.replicas
    if table and target.mode is SaveMode.APPEND:
        return target.replicas or table.replicas
    return target.replicas or catalog.cluster.default_replicas


def commit(catalog: Catalog, request: Commit, *, settles: bool) -> Change:
    """`settles` says that a compaction leaves nothing for a later one to finish."""
    _check_commit(request)
    is_named = any(change.target.name is not None for change in request.changes)
    cluster = catalog.advanced(is_commit=is_named)
    result, saved = Change([cluster]), []
    for number, change in enumerate(request.changes):
        edit = _TableEdit(catalog, change, f"{make_stamp(cluster.run, cluster.sequence)}-{number}")
        if not catalog.has_taken(change.target.name, request.commit_id):
            _check_segments(catalog, request, change)
            result.put += edit.make(settles)
            if request.commit_id is not None and edit.table.is_listed:
                result.put.append(TakenRow(edit.table.lineage, request.commit_id))
        saved.append(edit.saved())
        for lease in (request.reader_lease, None if edit.table.is_listed else request.lease):
            if lease in catalog.leases:
                result += catalog.hold(lease, edit.table.id, saved[-1].mark)
    return result + _outcome(catalog, request.id, tuple(saved))


def drop(catalog: Catalog, request_id: str, name: str) -> Change:
    table = catalog.table_named(name)
    return Change(
        put=[catalog.advanced(is_commit=True), dataclasses.replace(table, is_listed=False)],
        delete=[TakenRow(table.lineage, taken) for taken in catalog.taken.get(table.lineage, ())],
    ) + _outcome(catalog, request_id)


def rename(catalog: Catalog, request_id: str, old: str, new: str) -> Change:
    check_table_name(new)
    table = catalog.table_named(old)
    if new != old and new in catalog.listed:
        raise TableExistsError(f"There is already a table {new!r}. Drop it first.")
    renamed = dataclasses.replace(table, name=new)
    return Change([catalog.advanced(is_commit=True), renamed]) + _outcome(catalog, request_id)


def _outcome(catalog: Catalog, request_id: str, saved: tuple[Saved, ...] = ()) -> Change:
    excess = max(len(catalog.outcomes) + 1 - MAX_OUTCOMES, 0)
    return Change(
        put=[OutcomeRow(request_id, catalog.cluster.sequence + 1, saved)],
        delete=list(itertools.islice(catalog.outcomes.values(), excess)),
    )


def segments_in(changes: Iterable[TableChange]) -> list[Segment]:
    return [segment for change in changes for chunk in change.chunks for segment in chunk.segments]


def _check_commit(request: Commit) -> None:
    for change in request.changes:
        check_target(change.target)
    names = [change.target.name for change in request.changes if change.target.name is not None]
    if len(set(names)) < len(names):
        raise UsageError("One commit cannot change the same table twice.")
    segments = segments_in(request.changes)
    if len({segment.id for segment in segments}) < len(segments):
        raise ProtocolError("A commit names the same segment twice.")


def _check_segments(catalog: Catalog, request: Commit, change: TableChange) -> None:
    lease = catalog.leases.get(request.lease)
    for segment in segments_in([change]):
        if lease is None or stamp_of(segment.id) != lease.stamp:
            raise LeaseExpiredError(
                f"The lease of this write to {describe_table(change.target.name)} ended before its"
                " commit, so its data may have been collected. Nothing was changed: run it again."
            )
        if segment.id in catalog.segments:
            raise ProtocolError(f"Segment {segment.id} is already part of a table.")


class _TableEdit:
    """One table's part in a commit. `table` and `_chunks` follow the edit as it is made."""

    def __init__(self, catalog: Catalog, change: TableChange, new_id: str) -> None:
        self._catalog, self._change, self._target = catalog, change, change.target
        self._sequence = catalog.cluster.sequence + 1
        self._before = before = existing_table(catalog, change.target)
        self._new_table = TableRow(
            id=new_id,
            name=change.target.name,
            is_listed=change.target.name is not None,
            lineage=before.lineage if before else new_id,
            version=before.version + 1 if before else 1,
            schema=change.schema,
            layout=change.target.layout,
            num_chunks=0,
            replicas=replicas_for(catalog, change.target),
        )
        self.table = before or self._new_table
        self._chunks = catalog.chunks(before) if before else []
        self._rows: list[Row] = []

    def make(self, settles: bool) -> list[Row]:
        self._check_unchanged()
        if self._target.mode is SaveMode.COMPACT:
            self._compact(settles)
        elif self._target.mode is SaveMode.APPEND and self._before:
            self._append()
        else:
            self._create()
        self._chunks = self._chunks or [[]]
        self.table = dataclasses.replace(self.table, num_chunks=len(self._chunks))
        return [*self._rows, self.table]

    def saved(self) -> Saved:
        table, chunks = self.table, self._chunks
        return Saved(
            table.id, table.name, table.version, len(chunks), mark_of(chunks), sum(map(len, chunks))
        )

    def _check_unchanged(self) -> None:
        target, before = self._target, self._before
        if before and target.mode is SaveMode.CREATE:
            raise TableExistsError(
                f"There is already a table {target.name!r}. Replace it, append to it, or choose"
                " another name."
            )
        must_exist = target.table_id is not None or target.mode is SaveMode.COMPACT
        if must_exist and not (before and target.table_id in (None, before.id)):
            raise self._conflict("was replaced, renamed or dropped")
        if target.version is not None and not (before and before.version == target.version):
            raise self._conflict("was changed")

    def _create(self) -> None:
        if self._before:
            self._rows.append(dataclasses.replace(self._before, is_listed=False))
        self.table = self._new_table
        if self._target.layout or self._target.mode is not SaveMode.APPEND:
            layout = self._target.layout
            self._chunks = [
                [] for _ in range(layout.num_chunks if layout else len(self._change.chunks))
            ]
            self._add_by_number(appends=0)
        else:
            self._add_at_end(appends=0)

    def _append(self) -> None:
        layout = self.table.layout
        if _placing(layout) != _placing(self._target.layout):
            raise self._conflict("was given another index or partitioning")
        if self._target.table_id is None and self._change.schema != self.table.schema:
            raise self._conflict("was created with other fields or types")
        if layout and self._target.layout and self._target.layout.has_copies:
            layout = dataclasses.replace(layout, has_copies=True)
        self.table = dataclasses.replace(
            self.table,
            version=self.table.version + bool(segments_in([self._change])),
            layout=layout,
            replicas=self._new_table.replicas,
        )
        (self._add_by_number if layout else self._add_at_end)(appends=1)

    def _add_by_number(self, appends: int) -> None:
        if len(self._change.chunks) != len(self._chunks):
            raise ProtocolError(
                f"A commit gives {len(self._change.chunks)} chunks for {len(self._chunks)}."
            )
        for number, chunk in enumerate(self._change.chunks):
            for segment in chunk.segments:
                self._add(number, segment, appends)

    def _add_at_end(self, appends: int) -> None:
        last_bytes = sum(row.num_bytes for row in self._chunks[-1]) if self._chunks else None
        last_change = mark_of(self._chunks[-1:])
        for segment in segments_in([self._change]):
            # Writes that overlap go to different nodes, and a chunk should lie together.
            _, began = split_stamp(stamp_of(segment.id))
            lies_apart = began < last_change and segment.num_bytes >= _OWN_CHUNK_BYTES
            if last_bytes is None or last_bytes >= PLAIN_CHUNK_BYTES or lies_apart:
                self._chunks.append([])
                last_bytes = 0
            self._add(len(self._chunks) - 1, segment, appends)
            last_bytes += segment.num_bytes

    def _add(self, number: int, segment: Segment, appends: int) -> None:
        chunk = self._chunks[number]
        position = chunk[-1].position + 1 if chunk else 0
        chunk.append(self._segment_row(segment, number, position, appends))

    def _compact(self, settles: bool) -> None:
        if not len(self._change.chunks) == len(self._change.replaces) <= len(self._chunks):
            raise ProtocolError("A compaction must say what each of its chunks replaces.")
        for number, replaces in enumerate(self._change.replaces):
            chunk, merged = self._chunks[number], self._change.chunks[number].segments
            ids = tuple(row.id for row in chunk)
            start = ids.index(replaces[0]) if replaces and replaces[0] in ids else 0
            if ids[start : start + len(replaces)] != replaces:
                raise self._conflict("was compacted")
            run = chunk[start : start + len(replaces)]
            if len(merged) > len(run) or sum(row.num_records for row in run) != sum(
                segment.num_records for segment in merged
            ):
                raise ProtocolError(f"A compaction of chunk {number} does not match what it read.")
            self._rows += [dataclasses.replace(row, retired=self._sequence) for row in run]
            appends = 0 if settles else sum(row.appends for row in run)
            chunk[start : start + len(run)] = [
                self._segment_row(segment, number, row.position, appends)
                for segment, row in zip(merged, run, strict=False)
            ]

    def _segment_row(self, segment: Segment, chunk: int, position: int, appends: int) -> SegmentRow:
        row = SegmentRow(
            id=segment.id,
            table=self.table.id,
            chunk=chunk,
            position=position,
            num_records=segment.num_records,
            num_bytes=segment.num_bytes,
            born=self._sequence,
            appends=appends,
            statistics=segment.statistics,
        )
        self._rows.append(row)
        return row

    def _conflict(self, what: str) -> ConflictError:
        return ConflictError(
            f"The table {self._target.name!r} {what} while this {self._target.mode.value} was"
            " running. Nothing was saved: run it again."
        )


def _placing(layout: Layout | None) -> Layout | None:
    """The part of a layout that decides where a record goes."""
    return layout and dataclasses.replace(layout, partition_code=b"", has_copies=False)
