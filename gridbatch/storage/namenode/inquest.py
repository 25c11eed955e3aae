"""Judging whether the workers' copies are enough to rebuild a lost catalog. No clock or I/O."""

import dataclasses
from collections.abc import Collection

from gridbatch.model.values import value
from gridbatch.storage.messages import CopyState, Register
from gridbatch.storage.namenode.catalog import Catalog
from gridbatch.storage.namenode.keepers import MIN_COPIES
from gridbatch.storage.namenode.rows import Change, NodeRow
from gridbatch.storage.stamps import split_stamp


@value
class Verdict:
    absent: list[NodeRow]
    """The workers that the catalog knows and that have not reported."""
    doubt: str | None
    """Why a later commit may have been acknowledged."""
    is_witnessed: bool
    """A worker that has the copy has run, and taken all that it was sent, ever since."""


def newest(reports: Collection[Register]) -> Register | None:
    """The worker with the latest copy."""
    holding = [report for report in reports if report.copy.position]
    return max(holding, key=lambda report: (report.copy.position, report.node), default=None)


def position_of(generation: int, last_commit: str | None, sequence: int) -> tuple[int, ...]:
    """Commits come before `sequence`, which a catalog that was restored from a backup repeats."""
    return generation, split_stamp(last_commit)[1] if last_commit else 0, sequence


def judge(catalog: Catalog, reports: Collection[Register]) -> Verdict:
    """`catalog` is the newest copy.

    A later commit can only be on absent workers. Either it had its full number of copies among
    them, or the name node could then reach none of those that have reported. The second cannot be
    ruled out, but takes more failures than a worker that never stopped, or a majority, allows.
    """
    present = {report.node for report in reports}
    absent = [row for row in catalog.nodes.values() if row.id not in present and not row.is_drained]
    best = max(report.copy.position for report in reports)
    is_witnessed = any(r.copy.is_unbroken and r.copy.position == best for r in reports)
    is_majority = len(present) > len(absent) or len(present) >= MIN_COPIES
    doubt = None
    if later := [r for r in reports if r.last_commit and catalog.is_older_than(r.last_commit)]:
        doubt = f"Worker {later[0].node} has heard of a later commit than any copy has."
    elif sum(not row.is_dead for row in absent) >= MIN_COPIES:
        doubt = "So many workers are missing that they may have every copy of a later commit."
    elif not (is_witnessed or is_majority):
        doubt = "The missing workers may have gone on to later commits while the others were down."
    return Verdict(absent, doubt, is_witnessed)


def next_generation(copies: Collection[CopyState]) -> int:
    return max(copy.generation for copy in copies) + 1


def taking_over(catalog: Catalog, generation: int) -> Change:
    return Change([dataclasses.replace(catalog.cluster, generation=generation)])
