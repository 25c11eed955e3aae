"""The name node's side of leases: opening, renewing and ending them."""

import dataclasses
from collections.abc import Iterable

from gridbatch.model.errors import TableNotFoundError
from gridbatch.storage.messages import HoldTable
from gridbatch.storage.namenode.catalog import Catalog, mark_of
from gridbatch.storage.namenode.rows import Change, DisownedRow, HoldRow, LeaseRow
from gridbatch.storage.names import describe_table
from gridbatch.storage.stamps import make_stamp, split_stamp

_RENEWALS_PER_TERM = 6


class Leases:
    """Renewals are not stored, so after a restart every lease starts a fresh term."""

    def __init__(self, catalog: Catalog, default_seconds: float, now: float) -> None:
        self.renew_seconds = default_seconds / _RENEWALS_PER_TERM
        self._catalog = catalog
        self._default_seconds = default_seconds
        self._renewed_at = dict.fromkeys(catalog.leases, now)

    def note(self, change: Change, now: float) -> None:
        for row in change.delete:
            if isinstance(row, LeaseRow):
                del self._renewed_at[row.id]
        self._renewed_at.update((row.id, now) for row in change.put if isinstance(row, LeaseRow))

    def renew(self, lease: str, now: float) -> None:
        if lease in self._renewed_at:
            self._renewed_at[lease] = now

    def open(self, lease: str, seconds: float | None = None) -> Change:
        """An id that has expired starts again with a new stamp, and without what it held."""
        if row := self._catalog.leases.get(lease):
            is_longer = (seconds or 0) > (row.seconds or 0)
            return Change([dataclasses.replace(row, seconds=seconds)] if is_longer else [])
        cluster = self._catalog.advanced()
        return Change(
            [cluster, LeaseRow(lease, make_stamp(cluster.run, cluster.sequence), seconds)]
        )

    def hold(self, lease: str, versions: Iterable[tuple[str, int]]) -> Change:
        """Each of `versions` is a table's id and a mark."""
        return sum((self._catalog.hold(lease, *each) for each in versions), self.open(lease))

    def hold_version(self, request: HoldTable) -> Change:
        stored, table = self._catalog.segments, self._catalog.tables.get(request.table_id)
        gone = f"This version of {describe_table(request.name)} is no longer stored"
        if table and table.erased > request.mark:
            raise TableNotFoundError(f"{gone}: records have since been erased from the table.")
        if table is None or not all(segment in stored for segment in request.segments):
            raise TableNotFoundError(f"{gone}: the lease that held it has ended.")
        # The job store may have versions from before they carried their mark.
        mark = request.mark or mark_of([[stored[segment] for segment in request.segments]])
        return self.hold(request.lease, [(request.table_id, mark)])

    def release(self, lease: str, versions: Iterable[tuple[str, int]]) -> Change:
        held = self._catalog.holds.get(lease, set())
        return Change(delete=list(held & {HoldRow(lease, *version) for version in versions}))

    def close(self, lease: str) -> Change:
        row = self._catalog.leases.get(lease)
        return Change(delete=[row, *self._catalog.holds.get(lease, ())] if row else [])

    def close_all(self) -> Change:
        return sum(map(self.close, self._catalog.leases), Change())

    def close_expired(self, now: float) -> Change:
        expired = [
            row.id
            for row in self._catalog.leases.values()
            if now - self._renewed_at[row.id] > max(row.seconds or 0, self._default_seconds)
        ]
        return sum(map(self.close, expired), Change())

    def disown(self, *, of_this_run: bool) -> Change:
        """End leases that may have gone on to commit elsewhere, and never delete their files."""
        change = Change()
        for row in self._catalog.leases.values():
            if of_this_run or split_stamp(row.stamp)[0] != self._catalog.cluster.run:
                change += self.close(row.id) + Change([DisownedRow(row.stamp)])
        return change
