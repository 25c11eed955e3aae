"""How a table shows itself at a prompt and in a notebook."""

import asyncio
import contextlib
import html
import warnings
from collections.abc import Iterable, Sequence

import pyarrow as pa

from gridbatch.client.actions.table import describe
from gridbatch.client.builders.core import TableBuilders
from gridbatch.client.jobs.running import planned_schema
from gridbatch.client.showing.preview import first_records
from gridbatch.client.showing.printing import printable, rows_of_text
from gridbatch.model.errors import GridBatchError, SchemaError
from gridbatch.model.warnings import GridBatchWarning
from gridbatch.plan.steps import Stored

_RECORDS_SHOWN = 10
_PREVIEW_SECONDS = 10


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
            batches = self._background.block(self._first_records())
        except GridBatchError as error:
            return _html_table(str(error), (), ())
        if not batches:
            return _html_table(caption, (), fields.items())
        records = pa.Table.from_batches(batches)
        types = _html_table("", (), fields.items())
        first = _html_table(caption, records.schema.names, rows_of_text(records))
        return f"{first}<details><summary>Fields</summary>{types}</details>"

    async def _first_records(self) -> list[pa.RecordBatch]:
        """The start of a file may suggest types that fail a step, and a cluster may be busy."""
        with contextlib.suppress(TimeoutError, SchemaError):
            async with asyncio.timeout(_PREVIEW_SECONDS):
                return await first_records(self._session, self._node, _RECORDS_SHOWN)
        return []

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


def _html_table(caption: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        escaped = (f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in cells)
        return f"<tr>{''.join(escaped)}</tr>" if cells else ""

    lines = line("th", headings) + "".join(line("td", row) for row in rows)
    # The classes keep a notebook from setting text between two dollar signs as mathematics.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<caption>{html.escape(caption)}</caption>{lines}</table>"
