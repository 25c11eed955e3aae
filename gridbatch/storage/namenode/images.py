"""Tables as a backup keeps them, and making them part of a catalog again."""

import dataclasses
from collections.abc import Sequence

from gridbatch.model.errors import TableExistsError
from gridbatch.model.tables import Commit, FileKind, SaveMode, TableChange
from gridbatch.storage.namenode import commits, versions
from gridbatch.storage.namenode.catalog import Catalog, count_records
from gridbatch.storage.namenode.rows import Change, SegmentRow, TableImage, TableRow
from gridbatch.storage.namenode.table_edit import replicas_for
from gridbatch.storage.stamps import make_stamp


def image_of(catalog: Catalog, table: TableRow) -> TableImage:
    ids = (id for id in catalog.taken.get(table.lineage, ()) if catalog.has_taken(table.name, id))
    return TableImage(table, tuple(catalog.files(table)), tuple(ids))


def restore(
    catalog: Catalog, request: Commit, images: Sequence[TableImage], clock_us: int
) -> Change:
    """Each of the request's new files says which file of its image it `replaces`."""
    commits.check_commit(request)
    commits.check_segments(catalog, request, request.changes)
    cluster = catalog.advanced(is_commit=True)
    result = Change([cluster])
    for number, (change, image) in enumerate(zip(request.changes, images, strict=True)):
        before = catalog.listed.get(image.name)
        if before and change.target.mode is SaveMode.CREATE:
            raise TableExistsError(f"Nothing was restored: there is now a table {image.name!r}.")
        new_id = f"{make_stamp(cluster.run, cluster.sequence)}-{number}"
        # A table is matched to the one that it replaced by the names in its first shape.
        order = sorted(range(len(image.table.shapes)), key=lambda at: at != image.table.shape)
        table = dataclasses.replace(
            image.table,
            id=new_id,
            lineage=before.lineage if before else new_id,
            version=before.version + 1 if before else image.table.version,
            replicas=replicas_for(catalog, change.target),
            mark=cluster.sequence,
            shapes=tuple(image.table.shapes[at] for at in order),
            shape=0,
            reverted=0,
            erased=0,
        )
        files = _files(table, image, change, order or [0])
        count = count_records(files)
        entry = versions.record(catalog, table, "restore", versions.Cause(clock_us), count, count)
        result.put += [dataclasses.replace(before, is_listed=False)] if before else []
        result.put += [table, *files]
        result += versions.expire(table, versions.history(catalog, table), clock_us, entry)
        # Taking an id that is taken frees it, so that later loads can be run again.
        taken = set(image_of(catalog, before).commit_ids if before else ())
        result.put += [
            versions.take(catalog, table, id) for id in sorted(taken ^ {*image.commit_ids})
        ]
    return result + commits.outcome(catalog, request.id)


def _files(
    table: TableRow, image: TableImage, change: TableChange, shape_order: list[int]
) -> list[SegmentRow]:
    new_ids = {
        old: segment.id
        for segment in commits.segments_in([change])
        for old in (segment.role.replaces if segment.role else ())
    }
    # A position of markers is the number of a change, and must stay below this catalog's next.
    shift = {FileKind.MARKERS: table.mark - image.table.mark}
    return [
        dataclasses.replace(
            row,
            id=new_ids[row.id],
            table=table.id,
            position=row.position + shift.get(row.kind, 0),
            born=table.mark,
            shape=shape_order.index(row.shape),
            dead=tuple((new_ids.get(old, old), count) for old, count in row.dead),
            earlier=(),
        )
        for row in image.files
    ]
