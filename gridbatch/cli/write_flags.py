"""The flags of commands that write records, and the writing."""

import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gridbatch.cli.command import errors_naming, flag_of
from gridbatch.cli.terminal import counted, escaping_on_a_terminal, remark
from gridbatch.model.errors import UsageError

if TYPE_CHECKING:
    from gridbatch.sync import Table

STANDARD_OUTPUT = "-"

_Format = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Write csv, tsv, jsonl, parquet or text."),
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
        from gridbatch.formats.export.exporting import check_export

        if path.lower().endswith((".xlsx", ".xls", ".ods")):
            raise UsageError(
                "Spreadsheet files cannot be written. For one to open, give a name that ends in"
                " .csv, with --bom and --escape-formulas."
            )
        options = self._options()
        is_binary = options.get("format") == "parquet" or "compression" in options
        if path == STANDARD_OUTPUT and is_binary and sys.stdout.isatty():
            raise UsageError("This output is not text: send it to a file or a pipe.")
        with errors_naming({_option_of(name): flag_of(name) for name in vars(self)}):
            check_export(path, **options)

    def write(self, table: "Table", path: str) -> None:
        with escaping_on_a_terminal():
            table.write(path, **self._options())

    def _options(self) -> dict[str, Any]:
        return {_option_of(name): value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class WriteFlags(Writing):
    format: _Format = None
    compression: _Compression = None
    delimiter: _Delimiter = None
    header: _Header = None


@dataclass(frozen=True)
class OutputFlags(Writing):
    """For a command that reads files too, where the short names are taken."""

    output_format: _Format = None
    output_compression: _Compression = None
    output_delimiter: _Delimiter = None
    output_header: _Header = None


def report_written(num_records: int, path: str) -> None:
    if path != STANDARD_OUTPUT:
        place = f"the folder {path}" if os.path.isdir(path) else path
        remark(f"Wrote {counted(num_records, 'record')} to {place}.")


def _option_of(field_name: str) -> str:
    return field_name.removeprefix("output_")
