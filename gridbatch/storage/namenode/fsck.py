"""Checking every replica, and saying what is wrong."""

import asyncio
import contextlib
import time

from gridbatch.model.errors import GridBatchError, NetworkError
from gridbatch.net.endpoint import Endpoint
from gridbatch.storage.messages import FinishDeleting, Verified, VerifyReplicas
from gridbatch.storage.namenode import versions, views
from gridbatch.storage.namenode.roster import Node
from gridbatch.storage.namenode.state import NameState
from gridbatch.storage.reports import FsckReport
from gridbatch.storage.transfer import IDLE_SECONDS

REPAIR_WAIT_SECONDS = 10.0
_POLL_SECONDS = 0.2


async def finish_deleting(state: NameState, endpoint: Endpoint) -> None:
    """Return once each worker that can be reached has removed the files that are garbage."""

    async def ask(node: Node) -> None:
        with contextlib.suppress(NetworkError):
            await endpoint.call(
                node.row.address, FinishDeleting(node.id), idle_seconds=IDLE_SECONDS
            )

    await asyncio.gather(*(ask(node) for node in state.roster.nodes.values() if node.session))


async def check_replicas(state: NameState, endpoint: Endpoint, *, is_embedded: bool) -> FsckReport:
    problems = [state.problem] if state.problem else []
    damage: list[tuple[str, str]] = []

    async def verify(node: Node) -> Verified:
        try:
            found = await endpoint.call(
                node.row.address, VerifyReplicas(node.id), idle_seconds=IDLE_SECONDS
            )
        except GridBatchError as error:
            problems.append(f"The replicas on worker {node.id} could not be checked: {error}")
            return Verified(0, 0, ())
        damage.extend((segment, node.id) for segment in found.damaged)
        return found

    holding = [node for node in state.roster.nodes.values() if node.segments or node.is_awaited]
    results = await asyncio.gather(*map(verify, holding))
    deadline = time.monotonic() + REPAIR_WAIT_SECONDS
    while not problems and time.monotonic() < deadline and _is_mending(state):
        await asyncio.sleep(_POLL_SECONDS)

    for segment, node in sorted(damage):
        if segment in state.catalog.segments:
            fate = "has been replaced" if _is_whole(state, segment) else "has not been replaced yet"
            where = views.describe_segment(state, segment)
            problems.append(f"A replica of {where} on worker {node} was damaged, and {fate}.")
    warnings = []
    for table in views.table_health(state, is_embedded=is_embedded):
        if table.shortage and not (table.lost_chunks or table.under_replicated_chunks):
            warnings.append(f"{table.shortage} There is no other worker to hold more.")
        problems += [
            f"No live worker has an intact replica of chunk {chunk} of table {table.name!r}."
            for chunk in table.lost_chunks
        ]
        problems += [
            f"Chunk {chunk} of table {table.name!r} has too few replicas."
            for chunk in table.under_replicated_chunks
        ]
    problems += _lost_history(state)
    return FsckReport(
        replicas_checked=sum(result.num_replicas for result in results),
        bytes_checked=sum(result.num_bytes for result in results),
        problems=tuple(problems),
        warnings=tuple(warnings),
    )


def _lost_history(state: NameState) -> list[str]:
    """Name the older versions that cannot be read for a file that the latest does not need."""
    catalog, problems = state.catalog, []
    lost = [row for row in catalog.segments.values() if not state.roster.holders(row.id)]
    for name, table in sorted(catalog.listed.items()) if lost else ():
        lost_before = [row for row in lost if row.table != table.id or row.retired is not None]
        for version in catalog.versions[table.lineage].values():
            then = versions.as_it_was(catalog, version)
            problems += [
                f"No live worker has an intact replica of chunk {chunk} of version"
                f" {version.version} of table {name!r}."
                for chunk in sorted(
                    {r.chunk for r in lost_before if r.table == then.id and r.is_live_at(then.mark)}
                )
            ]
    return problems


def _is_whole(state: NameState, segment: str) -> bool:
    table = state.catalog.tables[state.catalog.segments[segment].table]
    return len(state.roster.holders(segment)) >= views.replicas_wanted(state, table)


def _is_mending(state: NameState) -> bool:
    return any(
        state.roster.holders(segment) and not _is_whole(state, segment)
        for segment in state.catalog.segments
    )
