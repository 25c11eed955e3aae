"""The flags of commands that read files."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from gridbatch.cli.command import flag_of

FILES_HELP = (
    "Files, folders, quoted globs or s3:// URLs; - is standard input. Or a Delta table's folder,"
    " iceberg:CATALOG.NAME, or a database's URI#TABLE or URI#QUERY."
)


def _text(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


@dataclass(frozen=True)
class ReadFlags:
    """Each field has the name of an option of `read`, and is None unless its flag is given."""

    format: Annotated[
        str | None,
        _text(
            "NAME",
            "csv, tsv, jsonl, parquet, text, xlsx or delta. [default: by the ending]",
            "--format",
        ),
    ] = None
    compression: Annotated[
        str | None, _text("NAME", "gzip, zstd or bz2. [default: by the ending]")
    ] = None
    encoding: Annotated[str | None, _text("NAME", "Such as cp1252 or utf-16. [default: utf-8]")] = (
        None
    )
    types: Annotated[
        list[str] | None,
        _text("FIELD=TYPE", "Such as zip=string or 'price=decimal(18,2)'. Repeatable.", "--type"),
    ] = None
    delimiter: Annotated[
        str | None, _text("CHAR", "Between cells, such as ';' or tab. [default: detected]")
    ] = None
    quote: Annotated[str | None, _text("CHAR", "Around cells; '' for none. [default: \"]")] = None
    escape: Annotated[str | None, _text("CHAR", "Before a quote in a cell, such as '\\'.")] = None
    dialect: Annotated[
        str | None, _text("NAME", "postgres, mysql, spark or standard: whose escapes these are.")
    ] = None
    comment: Annotated[
        str | None, _text("TEXT", "Leave out the lines that begin with this, such as '#'.")
    ] = None
    header: Annotated[
        bool | None, typer.Option(help="Whether a row names the fields. [default: unless --names]")
    ] = None
    names: Annotated[str | None, _text("FIELD,...", "The fields' names, in the file's order.")] = (
        None
    )
    skip_rows: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Lines above the header. [default: detected]"),
    ] = None
    skip_footer: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Lines below the last record.")
    ] = None
    pad_short_rows: Annotated[
        bool | None, typer.Option("--pad-short-rows", help="Take missing last cells as null.")
    ] = None
    keep_empty_rows: Annotated[
        bool | None, typer.Option("--keep-empty-rows", help="Take an empty row as a record.")
    ] = None
    trim: Annotated[bool | None, typer.Option(help="Drop spaces around text.")] = None
    nulls: Annotated[
        list[str] | None,
        _text("TEXT", "A cell that means null, in text fields too. Repeatable.", "--nulls"),
    ] = None
    decimal: Annotated[str | None, _text("CHAR", "The decimal mark: . or ,")] = None
    thousands: Annotated[str | None, _text("CHAR", "The mark between groups of digits.")] = None
    date_format: Annotated[
        list[str] | None,
        _text("[FIELD=]FORMAT", "Such as %d/%m/%Y, for all fields or for one. Repeatable."),
    ] = None
    sheet: Annotated[
        str | None, _text("NAME", "Of a spreadsheet. [default: the only one with cells]")
    ] = None
    version: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Of a Delta table. [default: the latest]")
    ] = None
    file_field: Annotated[
        str | None, _text("FIELD", "Add a field with the name of each record's file.")
    ] = None
    rejects: Annotated[
        str | None, _text("TABLE", "Put bad rows in this table, replacing it, and go on.")
    ] = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


READ_FLAGS = {field.name: flag_of(field.name) for field in dataclasses.fields(ReadFlags)}
READ_FLAGS["types"] = "--type"
