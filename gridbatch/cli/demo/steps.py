"""The demo's steps, each timed and checked against what was planted."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from gridbatch.cli.demo import audit
from gridbatch.cli.demo.mail import RULES, Mail
from gridbatch.sync import Grid


@dataclass(frozen=True)
class Step:
    name: str
    operator: str
    records: int
    """Those that it stored, or found."""
    planted: int | None
    is_right: bool
    seconds: float
    bytes_shuffled: int


def run_steps(grid: Grid, mail: Mail) -> Iterator[Step]:
    def shuffled() -> int:
        assert grid.last_job is not None
        return grid.last_job.bytes_shuffled

    indexed = []
    for name, records in (("Index the scans", mail.scans), ("Index the manifest", mail.manifest)):
        started = time.perf_counter()
        # Cached, not saved, so that the demo leaves nothing on a cluster that others use.
        table = grid.from_arrow(records).distribute("barcode").cache()
        seconds, stored = time.perf_counter() - started, table.describe().num_records
        yield Step(name, "Distribute", stored, None, stored == len(records), seconds, shuffled())
        indexed.append(table)

    scans, manifest = indexed
    rules = grid.from_records(RULES)
    for name, operator, fault, query in (
        ("1. Scanned twice", "Neighbor", "repeated", audit.repeated_by_neighbor(scans)),
        ("1. Scanned twice", "self-Join", "repeated", audit.repeated_by_join(scans)),
        ("2. Never scanned", "Join", "unscanned", audit.absent_from(scans, manifest)),
        ("2. Not on the manifest", "Join", "unlisted", audit.absent_from(manifest, scans)),
        ("3. In the wrong container", "Neighbor", "stray", audit.strays(scans, manifest)),
        ("4. Against a postage rule", "Cartesian", "underpaid", audit.rule_breakers(scans, rules)),
    ):
        started = time.perf_counter()
        found = query.collect()["barcode"].to_pylist()
        seconds, planted = time.perf_counter() - started, mail.planted[fault]
        is_right = sorted(found) == planted
        yield Step(name, operator, len(found), len(planted), is_right, seconds, shuffled())
