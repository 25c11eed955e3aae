"""Copying a backup's tables into a cluster, and committing them all at once."""

import asyncio
import functools
from collections.abc import Sequence
from pathlib import Path

from gridbatch.model.errors import (
    DataLossError,
    StorageError,
    TableExistsError,
    TableNotFoundError,
    did_you_mean,
)
from gridbatch.model.ids import new_id
from gridbatch.model.tables import Chunk, Commit, Role, SaveMode, Segment, TableChange, Target
from gridbatch.storage import messages
from gridbatch.storage.backup.copying import OnProgress, Summary, copy_each
from gridbatch.storage.backup.manifest import MANIFEST_NAME, Manifest
from gridbatch.storage.backup.places import Place, names_of
from gridbatch.storage.datanode.chain import replicate
from gridbatch.storage.dfs import Dfs
from gridbatch.storage.errors import DamagedSegmentError, disk_errors
from gridbatch.storage.namenode.rows import SegmentRow, TableImage
from gridbatch.storage.transfer import open_checked, read_pieces


async def restore(
    dfs: Dfs, source: str, names: Sequence[str], on_progress: OnProgress, *, replace: bool
) -> Summary:
    """No `names` means every table."""
    place = Place.at(source)
    with disk_errors("read the backup", str(place)):
        manifest = await asyncio.to_thread(place.manifest)
    if manifest is None:
        raise StorageError(f"There is no complete backup in {place}: it has no {MANIFEST_NAME}.")
    images = _chosen(manifest, names, place)
    if not replace and (taken := {image.name for image in images} & {*await dfs.tables()}):
        raise TableExistsError(
            f"Nothing was restored, since there is already a table {min(taken)!r}. Give --replace,"
            " or choose others with --table."
        )
    mode = SaveMode.REPLACE if replace else SaveMode.CREATE
    targets = {image.table.id: _target(image, mode, manifest) for image in images}
    files = [file for image in images for file in image.files]
    stored: dict[str, Segment] = {}
    lease = await dfs.open_lease()

    async def copy(file: SegmentRow) -> None:
        request = messages.Allot(lease.id, targets[file.table], file.chunk)
        with disk_errors("read the backup", str(place)):
            stored[file.id] = await _send(dfs, place, file, request)

    try:
        await copy_each(files, copy, on_progress)
        changes = [_change(image, targets[image.table.id], stored) for image in images]
        await dfs.call(messages.ApplyCommit(Commit(new_id(), lease.id, tuple(changes)), images))
    finally:
        await lease.close()
    num_bytes = sum(file.num_bytes for file in files)
    return Summary(tuple(image.name for image in images), num_bytes, num_bytes, manifest.made_at_us)


def _chosen(manifest: Manifest, names: Sequence[str], place: Place) -> tuple[TableImage, ...]:
    known = {image.name: image for image in manifest.tables}
    for name in names:
        if name not in known:
            raise TableNotFoundError(
                f"The backup in {place} has no table {name!r}.{did_you_mean(name, known)}"
            )
    return tuple(known[name] for name in dict.fromkeys(names or known))


def _target(image: TableImage, mode: SaveMode, manifest: Manifest) -> Target:
    """A table that had its cluster's default number of replicas gets this cluster's."""
    replicas = None if image.table.replicas == manifest.default_replicas else image.table.replicas
    return Target(image.name, mode, image.table.layout, replicas)


async def _send(dfs: Dfs, place: Place, file: SegmentRow, request: messages.Allot) -> Segment:
    with place.staging() as staging:
        path, _ = [
            await asyncio.to_thread(place.fetch, name, Path(staging)) for name in names_of(file.id)
        ]
        try:
            with await open_checked(path, file.num_bytes) as checked:
                allotment = await dfs.call(request)
                pieces = functools.partial(read_pieces, checked)
                nodes = await replicate(dfs, request, allotment, pieces)
        except DamagedSegmentError as error:
            raise DataLossError(
                f"Nothing was restored: {place}/{names_of(file.id)[0]} or its .sums file is missing"
                f" or damaged. It is part of chunk {file.chunk} of table {request.target.name!r}."
                " The other tables can be restored with --table."
            ) from error
    role = Role(file.kind, replaces=(file.id,))
    return Segment(allotment.segment, file.num_records, file.num_bytes, nodes, role=role)


def _change(image: TableImage, target: Target, stored: dict[str, Segment]) -> TableChange:
    chunks: list[list[Segment]] = [[] for _ in range(image.table.num_chunks)]
    for file in image.files:
        chunks[file.chunk].append(stored[file.id])
    return TableChange(target, image.table.schema, tuple(Chunk(tuple(each)) for each in chunks))
