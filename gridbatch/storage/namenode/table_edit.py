"""One table's part in a commit."""

import dataclasses

from gridbatch.model.errors import ConflictError, ProtocolError, TableExistsError
from gridbatch.model.tables import (
    PLAIN_CHUNK_BYTES,
    FileKind,
    Layout,
    Role,
    SaveMode,
    Segment,
    TableChange,
    Target,
)
from gridbatch.model.units import MIB
from gridbatch.storage.errors import OutdatedChangeError
from gridbatch.storage.namenode.catalog import Catalog, by_chunk, dead_counts, mark_of
from gridbatch.storage.namenode.rows import Row, SegmentRow, TableRow
from gridbatch.storage.namenode.shapes import reshaped
from gridbatch.storage.stamps import split_stamp, stamp_of

_OWN_CHUNK_BYTES = 4 * MIB


def existing_table(catalog: Catalog, target: Target) -> TableRow | None:
    if target.mode is SaveMode.ERASE:
        return catalog.tables.get(target.table_id or "")
    if target.mode is SaveMode.COMPACT and target.table_id:
        table = catalog.tables.get(target.table_id)  # It may have been renamed meanwhile.
        return table if table and table.is_listed else None
    return catalog.listed.get(target.name or "")


def replicas_for(catalog: Catalog, target: Target) -> int:
    table = existing_table(catalog, target)
    if table and target.mode is SaveMode.COMPACT:
        return table.replicas
    if table and target.mode not in (SaveMode.CREATE, SaveMode.REPLACE):
        return target.replicas or table.replicas
    return target.replicas or catalog.cluster.default_replicas


def outdated(name: str | None) -> OutdatedChangeError:
    return OutdatedChangeError(
        f"The table {name!r} was changed while this change to it was running. Nothing was saved:"
        " run it again."
    )


class TableEdit:
    """`table` and `files` follow the edit as it is made."""

    def __init__(self, catalog: Catalog, change: TableChange, new_id: str) -> None:
        self._catalog, self._change, self._target = catalog, change, change.target
        self._sequence = catalog.cluster.sequence + 1
        self.before = before = existing_table(catalog, change.target)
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
            keep_seconds=before.keep_seconds if before else 0,
        )
        self.table = before or self._new_table
        self.files = {row.id: row for row in catalog.files(before)} if before else {}
        self.num_added = 0
        self._chunks = by_chunk(self.files.values(), self.table.num_chunks)
        self._written_shape = change.target.shape or 0
        self._rows: list[Row] = []

    def make(self, settles: bool) -> list[Row]:
        target = self._target
        self._check_unchanged()
        if target.mode is SaveMode.COMPACT:
            self._compact(settles)
        elif target.mode in (SaveMode.APPEND, SaveMode.EDIT) and self.before:
            self._extend()
        else:
            self._create()
        self.table = dataclasses.replace(
            self.table, num_chunks=max(len(self._chunks), 1), mark=self._sequence
        )
        if target.keep_seconds is not None:
            self.table = dataclasses.replace(self.table, keep_seconds=target.keep_seconds)
        return [*self._rows, self.table]

    def _check_unchanged(self) -> None:
        target, before = self._target, self.before
        if before and target.mode is SaveMode.CREATE:
            raise TableExistsError(
                f"There is already a table {target.name!r}. Replace it, append to it, or choose"
                " another name."
            )
        if target.mode is SaveMode.EDIT:
            found = (before.id, before.version) if before else (None, None)
            if found != (target.table_id, target.version):
                raise outdated(target.name)
        must_exist = target.table_id is not None or target.mode is SaveMode.COMPACT
        if must_exist and not (before and target.table_id in (None, before.id)):
            raise self._conflict("was replaced, renamed or dropped")
        if target.version is not None and not (before and before.version == target.version):
            raise self._conflict("was changed")

    def _create(self) -> None:
        if self.before:
            self._rows.append(dataclasses.replace(self.before, is_listed=False))
        self.table, self.files, self._chunks, self._written_shape = self._new_table, {}, [], 0
        layout = self._target.layout
        if layout or self._target.mode is not SaveMode.APPEND:
            num_chunks = layout.num_chunks if layout else len(self._change.chunks)
            self._chunks = [[] for _ in range(num_chunks)]
            self._add_by_number(appends=0)
        else:
            self._add_at_end(appends=0)
        self._add_markers()

    def _extend(self) -> None:
        target = self._target
        self._check_fields()
        if target.reshape:
            self.table = reshaped(self.table, target.reshape)
        if target.reshape or target.table_id is None:
            self._written_shape = self.table.shape
        layout = self.table.layout
        if layout and target.layout and target.layout.has_copies:
            layout = dataclasses.replace(layout, has_copies=True)
        is_changed = bool(target.reshape) or any(chunk.segments for chunk in self._change.chunks)
        self.table = dataclasses.replace(
            self.table,
            version=self.table.version + is_changed,
            layout=layout,
            replicas=self._new_table.replicas,
        )
        if self._change.chunks:
            (self._add_by_number if layout else self._add_at_end)(appends=1)
        self._add_markers()
        for number, vector in self._given(FileKind.VECTOR):
            self._mask(number, vector)

    def _check_fields(self) -> None:
        """Records that were written before the fields changed are read as older ones are."""
        target, table = self._target, self.table
        if target.table_id is None or target.shape in (None, table.shape):
            if _placing(table.layout) != _placing(target.layout):
                raise self._conflict("was given another index or partitioning")
            is_vouched_for = target.table_id and (target.shape is not None or not table.shapes)
            if not is_vouched_for and self._change.schema != table.schema:
                raise self._conflict("was created with other fields or types")
            self._written_shape = table.shape
        elif target.reshape or table.reverted > target.mark:
            raise outdated(target.name)

    def _given(self, kind: FileKind) -> list[tuple[int, Segment]]:
        return [
            (number, segment)
            for number, chunk in enumerate(self._change.chunks)
            for segment in chunk.segments
            if segment.kind is kind
        ]

    def _add_by_number(self, appends: int) -> None:
        if len(self._change.chunks) != len(self._chunks):
            raise ProtocolError(
                f"A commit gives {len(self._change.chunks)} chunks for {len(self._chunks)}."
            )
        for number, segment in self._given(FileKind.RECORDS):
            self._add(number, segment, appends)

    def _add_at_end(self, appends: int) -> None:
        last_bytes = sum(row.num_bytes for row in self._chunks[-1]) if self._chunks else None
        last_change = mark_of(self._chunks[-1:])
        for _, segment in self._given(FileKind.RECORDS):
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
        chunk.append(self._put(segment, number, position, appends))
        self.num_added += segment.num_records

    def _add_markers(self) -> None:
        for number, markers in self._given(FileKind.MARKERS):
            for replaced in _role(markers).replaces:
                self._retire(self.files[replaced])
            # The edit of a plain table may have more tasks than the table has chunks.
            self._put(markers, min(number, len(self._chunks) - 1), self._sequence, 0)

    def _mask(self, number: int, vector: Segment) -> None:
        role = _role(vector)
        replaced = [self._catalog.segments[old] for old in role.replaces]
        dead_before, is_needed = dead_counts(replaced), False
        for segment, num_dead in role.dead:
            row = self.files.get(segment)
            if row is None and num_dead > dead_before.get(segment, 0):
                raise outdated(self._target.name)  # Its records have moved in a compaction.
            if row and num_dead == row.num_records:
                self._retire(row)
            is_needed |= segment in self.files
        for row in replaced:
            if row.id in self.files:
                self._retire(row)
        if is_needed:
            self._put(vector, number, 0, 0)

    def _compact(self, settles: bool) -> None:
        """A chunk whose run has changed since it was read is left as it is."""
        if self.table.reverted > self._target.mark:
            return
        if not len(self._change.chunks) == len(self._change.replaces) <= len(self._chunks):
            raise ProtocolError("A compaction must say what each of its chunks replaces.")
        dead = dead_counts(self.files.values())
        for number, replaces in enumerate(self._change.replaces):
            merged = self._change.chunks[number].segments
            run = [self.files[segment] for segment in replaces if segment in self.files]
            num_live = sum(row.num_records - dead.get(row.id, 0) for row in run)
            if len(run) < len(replaces) or num_live < sum(each.num_records for each in merged):
                continue
            if len(merged) > len(run) or num_live > sum(each.num_records for each in merged):
                raise ProtocolError(f"A compaction of chunk {number} does not match what it read.")
            appends = 0 if settles else sum(row.appends for row in run)
            for row in run:
                self._retire(row)
            for segment, row in zip(merged, run, strict=False):
                self._put(segment, number, row.position, appends)
        for row in list(self.files.values()):
            if row.dead and not any(segment in self.files for segment, _ in row.dead):
                self._retire(row)

    def _put(self, segment: Segment, chunk: int, position: int, appends: int) -> SegmentRow:
        row = SegmentRow(
            id=segment.id,
            table=self.table.id,
            chunk=chunk,
            position=position,
            num_records=segment.num_records,
            num_bytes=segment.num_bytes,
            born=self._sequence,
            appends=appends,
            statistics=segment.statistics if segment.kind is FileKind.RECORDS else b"",
            kind=segment.kind,
            shape=self._written_shape,
            dead=_role(segment).dead,
        )
        self._rows.append(row)
        self.files[row.id] = row
        return row

    def _retire(self, row: SegmentRow) -> None:
        self._rows.append(dataclasses.replace(row, retired=self._sequence))
        del self.files[row.id]

    def _conflict(self, what: str) -> ConflictError:
        return ConflictError(
            f"The table {self._target.name!r} {what} while this {self._target.mode.value} was"
            " running. Nothing was saved: run it again."
        )


def _role(segment: Segment) -> Role:
    return segment.role or Role()


def _placing(layout: Layout | None) -> Layout | None:
    """The part of a layout that decides where a record goes."""
    return layout and dataclasses.replace(layout, partition_code=b"", has_copies=False)
