"""The flags of commands that write records, and the writing."""

import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gridbatch.cli.command import errors_naming, flag_of
from gridbatch.cli.field_names import FIELDS
from gridbatch.cli.terminal import counted, escaping_on_a_terminal, remark
from gridbatch.model.errors import UsageError

if TYPE_CHECKING:
    from gridbatch.sync import Table

STANDARD_OUTPUT = "-"
PATH_HELP = "A file, a new folder, an s3:// URL, iceberg:CATALOG.NAME, or a database's URI#TABLE."

_Format = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Write csv, tsv, jsonl, parquet, text or delta."),
]
_Compression = Annotated[
    str | None, typer.Option(metavar="NAME", help="Compress with gzip, zstd or bz2.")
]
_Delimiter = Annotated[
    str | None, typer.Option(metavar="CHAR", help="Write this between cells, such as ';'.")
]
_Header = Annotated[bool | None, typer.Option(help="Write the fields' names first. [default: yes]")]


@dataclass(frozen=True)
class Writing:
    escape_formulas: Annotated[
        bool | None,
        typer.Option(
            "--escape-formulas",
            help="Put ' before text that a spreadsheet would take as a formula.",
        ),
    ] = None
    bom: Annotated[
        bool | None, typer.Option("--bom", help="Start with a byte order mark, for Excel.")
    ] = None

    def check(self, path: str) -> None:
        """Refuse now what would otherwise be refused after a long read."""
        from gridbatch.client.jobs.exporting import checked_target

        if path.lower().endswith((".xlsx", ".xls", ".ods")):
            raise UsageError(
                "Spreadsheet files cannot be written. For one to open, give a name that ends in"
                " .csv, with --bom and --escape-formulas."
            )
        options = self._options()
        is_binary = options.get("format") == "parquet" or "compression" in options
        if path == STANDARD_OUTPUT and is_binary and sys.stdout.isatty():
            raise UsageError("This output is not text: send it to a file or a pipe.")
        flags = {_option_of(name): flag_of(name) for name in vars(self)}
        with errors_naming(flags | {"mode": "--"}):
            checked_target(path, **options)

    def write(self, table: "Table", path: str) -> None:
        with escaping_on_a_terminal():
            table.write(path, **self._options())

    def _options(self) -> dict[str, Any]:
        return {_option_of(name): value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Placing(Writing):
    """For a command whose destination can be a folder, or a table of another system."""

    append: Annotated[
        bool | None, typer.Option("--append", help="Add to a Delta, Iceberg or database table.")
    ] = None
    replace: Annotated[
        bool | None,
        typer.Option("--replace", help="Swap out such a table's records, or an earlier export."),
    ] = None
    upsert_on: Annotated[
        list[str] | None,
        typer.Option(metavar=FIELDS, help="Update or add a database's rows, by this key."),
    ] = None
    partition_by: Annotated[
        list[str] | None, typer.Option(metavar=FIELDS, help="Write key=value folders.")
    ] = None
    on_workers: Annotated[
        bool | None,
        typer.Option("--on-workers", help="Let the workers write, to S3 or a shared folder."),
    ] = None

    def _options(self) -> dict[str, Any]:
        from gridbatch.client.modes import Upsert

        options = super()._options()
        modes = [name for name in ("append", "replace", "upsert_on") if options.pop(name, None)]
        if len(modes) > 1:
            raise UsageError(f"Give {flag_of(modes[0])} or {flag_of(modes[1])}, not both.")
        if modes:
            options["mode"] = Upsert(_names(self.upsert_on)) if self.upsert_on else modes[0]
        return options | {"partition_by": _names(self.partition_by or [])}


@dataclass(frozen=True)
class WriteFlags(Writing):
    format: _Format = None
    compression: _Compression = None
    delimiter: _Delimiter = None
    header: _Header = None


@dataclass(frozen=True)
class ExportFlags(Placing, WriteFlags):
    pass


@dataclass(frozen=True)
class OutputFlags(Placing):
    """For a command that reads files too, where the short names are taken."""

    output_format: _Format = None
    output_compression: _Compression = None
    output_delimiter: _Delimiter = None
    output_header: _Header = None


def report_written(num_records: int, path: str) -> None:
    from gridbatch.connectors.databases.address import without_password

    if path != STANDARD_OUTPUT:
        place = f"the folder {path}" if os.path.isdir(path) else without_password(path)
        remark(f"Wrote {counted(num_records, 'record')} to {place}.")


def _names(typed: list[str]) -> list[str]:
    return [name.strip() for value in typed for name in value.split(",")]


def _option_of(field_name: str) -> str:
    return field_name.removeprefix("output_")
