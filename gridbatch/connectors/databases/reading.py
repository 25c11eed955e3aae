"""A query's rows, set down in a scratch file for one job. Tasks never see the database."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import pyarrow as pa

from gridbatch.connectors.databases.address import split_fragment
from gridbatch.connectors.databases.client import DatabaseClient
from gridbatch.connectors.databases.connection import Result, quoted
from gridbatch.connectors.external import ExternalInput, Opening
from gridbatch.formats.memory import SpooledSource
from gridbatch.formats.source import Source, Split, TypedSource
from gridbatch.formats.typed_input import with_declared_types
from gridbatch.model.errors import InputError, UsageError

_QUERY_WORDS = ("select", "with", "values", "table")


class DatabaseInput(DatabaseClient, ExternalInput):
    def __init__(self, uri: object, query: object, params: object = None) -> None:
        super().__init__(uri)
        if not isinstance(query, str) or not query.strip():
            raise UsageError("read_database takes the text of a query, such as 'SELECT * FROM t'.")
        if not isinstance(params, list | tuple | Mapping | None):
            raise UsageError(f"params is a list of values, not a {type(params).__name__}.")
        self._query = query.rstrip("; \t\r\n")
        self._params: Any = dict(params) if isinstance(params, Mapping) else list(params or ())

    @classmethod
    def named(cls, text: str) -> "DatabaseInput":
        """From `URI#TABLE` or `URI#QUERY`."""
        uri, subject = split_fragment(text)
        database = cls(uri, subject or "#")
        first, *others = subject.lstrip("( ").split() or [""]
        if not first:
            raise UsageError(f"Say what to read: {database._address.shown}#TABLE, or #SELECT ...")
        if not (others and first.lower() in _QUERY_WORDS):
            database._query = f"SELECT * FROM {quoted(*database._dialect.name_parts(subject))}"
        return database

    def open(self, opening: Opening) -> Source:
        shown = self._address.shown
        with self._connected(InputError, f"{shown} cannot be read", writes=False) as connection:
            result = self._dialect.describe(connection, self._query, self._params)
            opening.typed(pa.schema((name, pa.null()) for name in result.names), shown)
            if opening.job_dir is None:
                return _Unread(shown, result, opening)
            batches = (with_declared_types(batch, opening.settings) for batch in result.batches())
            source = SpooledSource(shown, batches, pa.schema([]), opening.job_dir)
            source.schema = opening.typed(result.settled(source.schema), shown)
            return source


class _Unread(TypedSource):
    """Enough to explain a plan, or to name its fields."""

    def __init__(self, description: str, result: Result, opening: Opening) -> None:
        self.description, self.is_local, self.num_bytes = description, True, 0
        self.fields = tuple(result.names)
        self.schema = None if result.schema is None else opening.typed(result.schema, description)

    def splits(self, target_bytes: int) -> Sequence[Split]:
        return [None]

    def batches(self, split: Split, schema: pa.Schema, batch_bytes: int) -> NoReturn:
        raise InputError(f"The query to {self.description} was described, but has not been run.")
