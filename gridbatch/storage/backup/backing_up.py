"""Copying every table, as it stands at one moment, out of a cluster."""

import asyncio
import time
from pathlib import Path

from gridbatch.model.errors import ConflictError, StorageError
from gridbatch.model.tables import Segment
from gridbatch.storage import messages
from gridbatch.storage.backup.copying import OnProgress, Summary, copy_each
from gridbatch.storage.backup.manifest import MANIFEST_NAME, Manifest
from gridbatch.storage.backup.places import Place, names_of
from gridbatch.storage.datanode.fetcher import Fetcher
from gridbatch.storage.datanode.replica_store import file_pair
from gridbatch.storage.dfs import Dfs
from gridbatch.storage.errors import disk_errors
from gridbatch.storage.namenode.rows import SegmentRow
from gridbatch.storage.segments.checksums import checksum_bytes
from gridbatch.storage.stamps import is_segment_id


async def back_up(dfs: Dfs, destination: str, on_progress: OnProgress) -> Summary:
    """Until its last step, the backup that was there stays whole."""
    place, info = Place.at(destination), await dfs.info()
    if info.problem:
        raise StorageError(f"Nothing was backed up. {info.problem}")
    lease = await dfs.open_lease()
    try:
        with disk_errors("write the backup", str(place)):
            earlier = await asyncio.to_thread(place.manifest)
            if earlier and earlier.cluster_id != info.cluster_id:
                raise StorageError(
                    f"{place} holds the backup of another cluster or data folder, which this one"
                    " would replace. Choose another place. Nothing was changed."
                )
            tables = await dfs.call(messages.PinImages(lease.id))
            manifest = Manifest(
                info.cluster_id, info.default_replicas, time.time_ns() // 1000, tables
            )
            return await _write(dfs, place, earlier, manifest, on_progress)
    finally:
        await lease.close()


async def _write(
    dfs: Dfs, place: Place, earlier: Manifest | None, manifest: Manifest, on_progress: OnProgress
) -> Summary:
    files = [file for table in manifest.tables for file in table.files]
    fetcher = Fetcher(dfs)
    with place.staging(await asyncio.to_thread(place.prepare)) as staging:
        found = await asyncio.to_thread(place.sizes)
        new = _lacking(files, found)

        async def copy(file: SegmentRow) -> None:
            segment = Segment(file.id, file.num_records, file.num_bytes)
            path, _ = await fetcher.fetch(segment, Path(staging))
            for part, name in zip(file_pair(path), names_of(file.id), strict=True):
                await asyncio.to_thread(place.move_in, part, name)

        await copy_each(new, copy, on_progress)
        await asyncio.to_thread(_complete, place, earlier, manifest, Path(staging))
    needed = {name for file in files for name in names_of(file.id)}
    for name in found.keys() - needed:
        if is_segment_id(Path(name).stem):
            await asyncio.to_thread(place.delete, name)
    sizes = (sum(file.num_bytes for file in each) for each in (files, new))
    names = tuple(table.name for table in manifest.tables)
    return Summary(names, next(sizes), next(sizes), manifest.made_at_us)


def _lacking(files: list[SegmentRow], found: dict[str, int]) -> list[SegmentRow]:
    return [
        file
        for file in files
        if [*map(found.get, names_of(file.id))] != [file.num_bytes, checksum_bytes(file.num_bytes)]
    ]


def _complete(place: Place, earlier: Manifest | None, manifest: Manifest, staging: Path) -> None:
    files = [file for table in manifest.tables for file in table.files]
    if _lacking(files, place.sizes()) or place.manifest() != earlier:
        raise ConflictError(f"Another backup was written to {place} meanwhile. Run this one again.")
    draft = staging / MANIFEST_NAME
    draft.write_bytes(manifest.encode())
    place.flush()
    place.move_in(draft, MANIFEST_NAME)
    place.flush()
