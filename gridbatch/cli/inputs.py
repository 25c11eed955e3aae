"""The files named on a command line, as a table."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from gridbatch.cli.command import errors_naming
from gridbatch.cli.field_names import match_field, match_fields
from gridbatch.cli.read_flags import READ_FLAGS, ReadFlags
from gridbatch.cli.terminal import counted, remark
from gridbatch.formats.opening import open_source
from gridbatch.model.errors import UsageError
from gridbatch.sync import Grid, Table


@contextlib.contextmanager
def opened(paths: Sequence[str], flags: ReadFlags) -> Iterator["Input"]:
    with errors_naming(READ_FLAGS), tempfile.TemporaryDirectory(prefix="gridbatch-") as scratch:
        yield Input(paths, flags, Path(scratch))


class Input:
    def __init__(self, paths: Sequence[str], flags: ReadFlags, scratch_dir: Path) -> None:
        self._flags = flags
        self._options = flags.given()
        for name in ("types", "date_format", "rejects"):
            self._options.pop(name, None)
        if flags.names is not None:
            self._options["names"] = [name.strip() for name in flags.names.split(",")]
        self._files = list(paths)
        self._known = None
        if "-" not in paths:
            self._known = open_source(self._files, scratch_dir=scratch_dir, **self._options).fields

    def match(self, typed: Sequence[str], flag: str) -> list[str]:
        fields = self._known or [part.strip() for value in typed for part in value.split(",")]
        return match_fields(typed, fields, flag)

    def read(self, grid: Grid) -> Table:
        flags = self._flags
        options = dict(self._options)
        if formats := flags.date_format:
            is_for_all = len(formats) == 1 and "=" not in formats[0]
            options["date_format"] = (
                formats[0] if is_for_all else self._by_field(formats, "--date-format", "FORMAT")
            )
        types = self._by_field(flags.types or (), "--type", "TYPE")
        return grid.read(self._files, types=types, rejects=flags.rejects, **options)

    def count_rejects(self, grid: Grid) -> int:
        """After the job, tell the user if any rows were left out."""
        name = self._flags.rejects
        number = 0 if name is None else grid.table(name).describe().num_records
        if number:
            remark(f"Left out {counted(number, 'bad row')}: see the table {name!r}.")
        return number

    def _by_field(self, settings: Sequence[str], flag: str, what: str) -> dict[str, str]:
        values = {}
        for setting in settings:
            typed, equals, value = setting.partition("=")
            if not equals:
                raise UsageError(f"{flag} takes FIELD={what}, not {setting!r}.")
            values[match_field(typed, self._known or [typed], flag)] = value.strip()
        return values
