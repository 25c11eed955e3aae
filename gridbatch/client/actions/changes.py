"""A connection's actions on what its tables hold and have held."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from gridbatch.client import arguments
from gridbatch.client.actions.action import action
from gridbatch.client.arguments import Duration, FieldNames
from gridbatch.client.builders.core import TableBuilders
from gridbatch.client.jobs import altering, changing
from gridbatch.client.jobs.saving import check_commit_id
from gridbatch.client.session import Session
from gridbatch.expr.expression import Expression
from gridbatch.model.errors import UsageError
from gridbatch.model.tables import Version
from gridbatch.storage.names import check_table_name


@dataclass(frozen=True)
class KeptVersion:
    version: int
    committed_at: datetime
    operation: str
    commit_id: str | None
    job_id: str | None
    records_added: int
    records_removed: int
    num_records: int

    @classmethod
    def of(cls, entry: Version) -> "KeptVersion":
        fields = dict(vars(entry))
        since_epoch = timedelta(microseconds=fields.pop("committed_at_us"))
        return cls(committed_at=datetime.fromtimestamp(0, UTC) + since_epoch, **fields)


class ChangeActions:
    _session: Session

    @action
    async def delete(
        self,
        name: str,
        *,
        where: Expression | None = None,
        keys: TableBuilders | None = None,
        commit_id: str | None = None,
    ) -> int:
        """Remove the records for which `where` is true, or that match one of `keys` on all of its
        fields. Return how many."""
        return await changing.delete(self._session, name, where, keys, commit_id)

    @action
    async def update(
        self,
        name: str,
        fields: Mapping[str, Any],
        *,
        where: Expression | None = None,
        commit_id: str | None = None,
    ) -> int:
        """Set fields to constants, or to expressions of the old record. Return how many records."""
        return await changing.update(self._session, name, fields, where, commit_id)

    @action
    async def erase(
        self, name: str, *, where: Expression | None = None, keys: TableBuilders | None = None
    ) -> int:
        """As `delete`, but from every kept version and every file of the cluster."""
        return await changing.erase(self._session, name, where, keys)

    @action
    async def alter(
        self,
        name: str,
        *,
        add: Mapping[str, Any] | None = None,
        drop: FieldNames | None = None,
        rename: Mapping[str, str] | None = None,
        types: Mapping[str, Any] | None = None,
        keep: Duration | None = None,
        replicas: int | None = None,
    ) -> None:
        """Change a table's fields or settings. No segment is rewritten."""
        wanted = altering.Alteration.of(add, drop, rename, types)
        await altering.alter(self._session, name, wanted, keep, replicas)

    @action
    async def history(self, name: str) -> list[KeptVersion]:
        """Return a table's kept versions, oldest first."""
        return list(map(KeptVersion.of, await self._session.dfs.history(name)))

    @action
    async def revert(self, versions: Mapping[str, int]) -> None:
        """Give each table a new version that is like a kept one, all in one commit."""
        if not isinstance(versions, Mapping) or not versions:
            raise UsageError('revert: give the versions by table, as in {"scans": 3}.')
        for name in versions:
            check_table_name(name)
        numbers = {name: arguments.count(n, "a version", "revert") for name, n in versions.items()}
        await self._session.dfs.revert(numbers)

    @action
    async def has_commit(self, name: str, commit_id: str) -> bool:
        """Return whether a table has taken this id, so that a save under it would do nothing."""
        check_table_name(name)
        check_commit_id("" if commit_id is None else commit_id)
        return await self._session.dfs.has_taken(name, commit_id)
