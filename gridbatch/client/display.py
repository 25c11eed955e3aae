"""How a table shows itself at a prompt and in a notebook."""

import html

from gridbatch.client.builders import TableBuilders
from gridbatch.client.preparing import result_fields
from gridbatch.client.running import temporary_lease
from gridbatch.client.table_actions import describe
from gridbatch.model.errors import GridBatchError
from gridbatch.plan.nodes import Stored


class ShownTable(TableBuilders):
    def __repr__(self) -> str:
        if not isinstance(self._node, Stored):
            return "<gridbatch table, not yet computed>"
        table = self._node.table
        if isinstance(table, str):
            return f"<gridbatch table {table!r}>"
        name = "cached" if table.name is None else repr(table.name)
        return f"<gridbatch table {name}, {table.num_records:,} records>"

    def _repr_html_(self) -> str:
        try:
            caption, fields = self._background.block(self._outline())
        except GridBatchError as error:
            caption, fields = str(error), {}
        rows = (
            f"<tr><td>{html.escape(name)}</td><td>{html.escape(kind)}</td></tr>"
            for name, kind in fields.items()
        )
        return f"<table><caption>{html.escape(caption)}</caption>{''.join(rows)}</table>"

    async def _outline(self) -> tuple[str, dict[str, str]]:
        if isinstance(self._node, Stored):
            table = await describe(self)
            index = f", indexed by {', '.join(table.index)}" if table.index else ""
            records = f"{table.num_records:,} record{'' if table.num_records == 1 else 's'}"
            caption = f"{table.name or 'Cached table'}: {records}{index}"
            return caption, {field.name: str(field.type) for field in table.schema}
        async with temporary_lease(self._session) as lease_id:
            names = await result_fields(self._session, self._node, lease_id)
        return "Not yet computed: types are settled when a job runs.", dict.fromkeys(names, "")
