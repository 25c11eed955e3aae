"""How a table shows itself at a prompt and in a notebook."""

import html
import warnings

from gridbatch.client.builders import TableBuilders
from gridbatch.client.running import planned_schema
from gridbatch.client.table_actions import describe
from gridbatch.model.errors import GridBatchError
from gridbatch.model.warnings import GridBatchWarning
from gridbatch.plan.steps import Stored


class ShownTable(TableBuilders):
    def __repr__(self) -> str:
        if not isinstance(self._node, Stored):
            return "<gridbatch table, not yet computed>"
        table = self._node.table
        if isinstance(table, str):
            return f"<gridbatch table {table!r}>"
        name = "cached" if table.name is None else repr(table.name)
        return f"<gridbatch table {name}, {table.num_records:,} records>"

    def __bool__(self) -> bool:
        warnings.warn(
            "A table is always true, even one with no records. Test its count() instead.",
            GridBatchWarning,
            stacklevel=2,
        )
        return True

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
        schema, is_settled = await planned_schema(self._session, self._node)
        if is_settled:
            return "Not yet computed.", {field.name: str(field.type) for field in schema}
        caption = "Not yet computed: types are settled when a job runs."
        return caption, dict.fromkeys(schema.names, "")
