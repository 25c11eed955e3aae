"""Tables as their readers get them: each segment with its mask and its fields."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence

from gridbatch.model.tables import (
    PLACE_BITS,
    Chunk,
    Difference,
    FileKind,
    Mask,
    Role,
    Segment,
    TableVersion,
)
from gridbatch.storage.namenode import shapes, versions
from gridbatch.storage.namenode.catalog import by_chunk
from gridbatch.storage.namenode.rows import SegmentRow, TableRow, VersionRow
from gridbatch.storage.namenode.state import NameState

_Masks = dict[str, Mask | None]
"""By segment. One that the table lacks is left out."""


def table_version(state: NameState, table: TableRow) -> TableVersion:
    """The table just after the change numbered `table.mark`."""
    files = state.catalog.files(table, table.mark)
    return _described(state, table, files, _masks(state, files))


def runs_of(
    state: NameState, table: TableRow, runs: Sequence[Sequence[SegmentRow]]
) -> TableVersion:
    masks = _masks(state, state.catalog.files(table))
    return _described(state, table, [row for run in runs for row in run], masks)


def every_file(
    state: NameState, present: TableRow, holds: Collection[tuple[str, int]]
) -> tuple[TableVersion, ...]:
    catalog, described = state.catalog, []
    for table_id in dict.fromkeys([present.id, *sorted(table for table, _ in holds)]):
        table, marks = catalog.tables[table_id], [m for held, m in holds if held == table_id]
        files = [row for row in catalog.segments_of(table_id) if any(map(row.is_live_at, marks))]
        num_chunks = max([table.num_chunks, *(row.chunk + 1 for row in files)])
        records, vectors = (
            by_chunk(files, num_chunks, k) for k in (FileKind.RECORDS, FileKind.VECTOR)
        )
        chunks = [
            [_segment(state, row, None, table.shape, present) for row in (*own, *masking)]
            for own, masking in zip(records, vectors, strict=True)
        ]
        named = dataclasses.replace(table, name=present.name, schema=present.schema, layout=None)
        described.append(_version(named, map(Chunk, _placed(chunks))))
    return tuple(described)


def difference(state: NameState, span: Sequence[VersionRow]) -> Difference:
    first, last = (versions.as_it_was(state.catalog, span[end]) for end in (0, -1))
    if all(_keeps_fields(*step) for step in itertools.pairwise(span)):
        pairs = [(*pair, last.shape) for pair in _changed_segments(state, span[1:])]
    else:
        was, now = (_masks(state, state.catalog.files(each, each.mark)) for each in (first, last))
        rows = state.catalog.segments
        pairs = [(rows[id], mask, _absent(rows[id]), first.shape) for id, mask in was.items()]
        pairs += [(rows[id], _absent(rows[id]), mask, last.shape) for id, mask in now.items()]
    if first.id != last.id:
        last = dataclasses.replace(last, layout=None)
    num_chunks = max(row.num_chunks for row in span)
    sides: list[list[list[Segment]]] = [[[] for _ in range(num_chunks)] for _ in range(2)]
    for row, *masks, seen_as in sorted(pairs, key=lambda pair: pair[0].position):
        for side, mask in zip(sides, masks, strict=True):
            side[row.chunk].append(_segment(state, row, mask, seen_as, last))
    return Difference(*(_version(last, map(Chunk, _placed(side))) for side in sides))


def _keeps_fields(earlier: VersionRow, later: VersionRow) -> bool:
    """Whether the records that `later` left alone read the same after it as before."""
    is_reshaping_revert = later.operation == "revert" and later.shape != earlier.shape
    return later.table == earlier.table and not is_reshaping_revert


def _changed_segments(
    state: NameState, steps: Sequence[VersionRow]
) -> list[tuple[SegmentRow, Mask | None, Mask | None]]:
    """Segments with their masks before and after the steps, which leave out the compactions."""
    if not steps:
        return []
    rows = [
        row
        for row in state.catalog.segments_of(steps[0].table)
        if row.retired is None or row.retired >= steps[0].mark
    ]
    ended: list[tuple[SegmentRow, Mask | None, Mask | None]] = []
    ongoing: dict[str, tuple[SegmentRow, Mask | None, Mask | None]] = {}
    for step in steps:
        before, after = (
            _masks(state, [row for row in rows if row.is_live_at(mark)])
            for mark in (step.mark - 1, step.mark)
        )
        for id in before | after:
            row = state.catalog.segments[id]
            old, new = before.get(id, _absent(row)), after.get(id, _absent(row))
            # Only a revert brings records back, so any other step shows in the count.
            if old == new or (_count(old) == _count(new) and step.operation != "revert"):
                continue
            if id in ongoing and _count(ongoing[id][2]) != _count(old):
                ended.append(ongoing.pop(id))  # It was compacted, and now a revert restores it.
            ongoing[id] = row, ongoing[id][1] if id in ongoing else old, new
    return [(row, old, new) for row, old, new in (*ended, *ongoing.values()) if old != new]


def _absent(row: SegmentRow) -> Mask:
    return Mask(row.num_records)


def _count(mask: Mask | None) -> int:
    return mask.num_dead if mask else 0


def _masks(state: NameState, files: Collection[SegmentRow]) -> _Masks:
    masks: _Masks = {row.id: None for row in files if row.kind is FileKind.RECORDS}
    for vector in (row for row in files if row.dead):
        nodes = _best_holders(state, vector)
        for entry, (segment, num_dead) in enumerate(vector.dead):
            if num_dead and segment in masks:
                masks[segment] = Mask(num_dead, vector.id, entry, vector.num_bytes, nodes)
    return masks


def _described(
    state: NameState, table: TableRow, files: Collection[SegmentRow], masks: _Masks
) -> TableVersion:
    records, markers = (
        [
            [_segment(state, row, masks.get(row.id), table.shape, table) for row in chunk]
            for chunk in by_chunk(files, table.num_chunks, kind)
        ]
        for kind in (FileKind.RECORDS, FileKind.MARKERS)
    )
    return _version(table, map(Chunk, _placed(records), map(tuple, markers)))


def _version(table: TableRow, chunks: Iterable[Chunk]) -> TableVersion:
    identity = table.id, table.name, table.version, table.schema, table.layout
    ids = table.shapes[table.shape].ids if table.shapes else ()
    return TableVersion(*identity, tuple(chunks), table.replicas, table.mark, table.shape, ids)


def _segment(
    state: NameState, row: SegmentRow, mask: Mask | None, seen_as: int, reader: TableRow
) -> Segment:
    writer = state.catalog.tables[row.table]
    return Segment(
        row.id,
        row.num_records,
        row.num_bytes,
        _best_holders(state, row),
        row.statistics if writer.id == reader.id else b"",  # Its types may be of any kind.
        None if row.kind is FileKind.RECORDS else Role(row.kind, row.dead),
        row.chunk << PLACE_BITS,
        mask,
        shapes.origin(writer, row.shape, seen_as, reader),
    )


def _placed(chunks: Iterable[Sequence[Segment]]) -> Iterable[tuple[Segment, ...]]:
    for chunk in chunks:
        placed = list(chunk[:1])
        for segment in chunk[1:]:
            place = placed[-1].first_place + placed[-1].num_records
            placed.append(dataclasses.replace(segment, first_place=place))
        yield tuple(placed)


def _best_holders(state: NameState, row: SegmentRow) -> tuple[str, ...]:
    """In order of placement, and without spare replicas that are about to be deleted."""
    holders = state.roster.holders(row.id)
    homes = state.repair.homes(row) if holders else ()
    at_home = tuple(node for node in homes if node in holders)
    if homes and at_home == homes:
        return homes
    return at_home + tuple(sorted(holders - set(homes)))
