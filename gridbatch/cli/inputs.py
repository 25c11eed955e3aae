"""The files, or the table of another system, named on a command line, as a table."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from gridbatch.cli.command import errors_naming
from gridbatch.cli.field_names import match_field, match_fields
from gridbatch.cli.read_flags import READ_FLAGS, ReadFlags
from gridbatch.cli.terminal import counted, remark
from gridbatch.columns.types.families import is_bytes, is_text
from gridbatch.connectors.opening import find_input, open_input, options_taken
from gridbatch.model.errors import UsageError
from gridbatch.model.units import MIB
from gridbatch.sync import Grid, Table


@contextlib.contextmanager
def opened(
    paths: Sequence[str], flags: ReadFlags, *, shares_flags: bool = False
) -> Iterator["Input"]:
    """Call it before connecting: the command that feeds a pipe may hold the same data folder.

    With `shares_flags`, those that only another kind of input takes are passed over.
    """
    with errors_naming(READ_FLAGS), tempfile.TemporaryDirectory(prefix="gridbatch-") as scratch:
        yield Input(paths, flags, Path(scratch), shares_flags)


class Input:
    def __init__(
        self, paths: Sequence[str], flags: ReadFlags, scratch_dir: Path, shares_flags: bool
    ) -> None:
        self._found, sheet = find_input(paths, flags.format, scratch_dir)
        options: dict[str, Any] = flags.given() | ({"sheet": sheet} if sheet else {})
        if shares_flags:
            options = options_taken(self._found, options)
        self._rejects: str | None = options.pop("rejects", None)
        types, date_formats = options.pop("types", ()), options.pop("date_format", ())
        if flags.names is not None and "names" in options:
            options["names"] = [name.strip() for name in flags.names.split(",")]
        self._source = open_input(
            self._found,
            scratch_dir=scratch_dir,
            job_dir=None,
            keep_rejects=self._rejects is not None,
            **options,
        )
        options["types"] = self._by_field(types, "--type", "TYPE")
        if len(date_formats) == 1 and "=" not in date_formats[0]:
            options["date_format"] = date_formats[0]
        elif date_formats:
            options["date_format"] = self._by_field(date_formats, "--date-format", "FORMAT")
        self._options = options

    @property
    def known_schema(self) -> pa.Schema | None:
        """That of a table of another system, or of files that have types of their own."""
        return None if self._options["types"] else self._source.schema

    def match(self, typed: Sequence[str], flag: str) -> list[str]:
        parts = [part.strip() for value in typed for part in value.split(",")]
        return match_fields(typed, self.fields(parts), flag)

    def read(self, grid: Grid, beside: pa.Schema | None = None) -> Table:
        """What is text or bytes in `beside` is read as that, even if it looks like a number."""
        names = self._source.fields or () if self._source.schema is None else ()
        kept = {f.name: f.type for f in beside or () if is_text(f.type) or is_bytes(f.type)}
        types = {name: kept[name] for name in names if name in kept} | self._options["types"]
        return grid.read(self._found, rejects=self._rejects, **self._options | {"types": types})

    def report_rejects(self, grid: Grid) -> int:
        """After the job, tell the user if any rows were left out, and return their number."""
        number = 0 if self._rejects is None else grid.table(self._rejects).describe().num_records
        if number:
            remark(f"Left out {counted(number, 'bad row')}: see the table {self._rejects!r}.")
        return number

    def fields(self, typed: Sequence[str]) -> Sequence[str]:
        """JSON Lines has no header, so read until each typed name has been seen, or to the end."""
        source = self._source
        if source.fields is not None or not typed:
            return source.fields or typed
        seen: dict[str, None] = {}
        for split in source.splits(sys.maxsize):
            for batch in source.read(split, None, MIB):
                seen |= dict.fromkeys(batch.schema.names)
                if seen.keys() >= set(typed):
                    return list(seen)
        return list(seen or typed)

    def _by_field(self, settings: Sequence[str], flag: str, what: str) -> dict[str, str]:
        values: dict[str, str] = {}
        for setting in settings:
            typed, equals, value = map(str.strip, setting.partition("="))
            if not (typed and equals):
                raise UsageError(f"{flag} takes FIELD={what}, not {setting!r}.")
            name = match_field(typed, self.fields([typed]), flag)
            if name in values:
                raise UsageError(f"{flag} names {name!r} twice.")
            values[name] = value
        return values
