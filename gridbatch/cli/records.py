"""The commands that give out a stored table's records: `cat`, `head` and `export`."""

from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.command import AsJson, TableName, client_command
from gridbatch.cli.connecting import Connection, records_made
from gridbatch.cli.field_names import FIELDS, match_fields
from gridbatch.cli.terminal import escaping_on_a_terminal
from gridbatch.cli.write_flags import (
    PATH_HELP,
    STANDARD_OUTPUT,
    ExportFlags,
    WriteFlags,
    report_written,
)
from gridbatch.client.showing.printing import print_records

if TYPE_CHECKING:
    import pyarrow as pa

    from gridbatch.sync import Grid, Table

Fields = Annotated[
    list[str] | None, typer.Option(metavar=FIELDS, help="Only these fields, in this order.")
]
Version = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="A kept version. [default: the latest]")
]

commands = typer.Typer()


@commands.command()
@client_command
def cat(
    *,
    table: TableName,
    fields: Fields = None,
    version: Version = None,
    writing: WriteFlags,
    connection: Connection,
) -> None:
    """Print a table's records, by default as CSV.

    \b
    Examples:
      gridbatch cat scans --fields barcode,station | grep -c north
      gridbatch cat scans --format jsonl
    """
    _write(table, version, fields, STANDARD_OUTPUT, writing, connection)


@commands.command()
@client_command
def head(
    *,
    table: TableName,
    records: Annotated[
        int, typer.Option("--records", "-n", min=0, metavar="N", help="How many to show.")
    ] = 10,
    fields: Fields = None,
    version: Version = None,
    as_json: AsJson = False,
    connection: Connection,
) -> None:
    """Show a table's first records.

    \b
    Example:
      gridbatch head scans -n 3 --fields barcode,station
    """
    with connection.open() as grid:
        first = _selected(grid, table, version, fields).limit(records).collect()
    if as_json:
        _print_json_records(first)
    else:
        print_records(first)


@commands.command()
@client_command
def export(
    *,
    table: TableName,
    path: Annotated[str, typer.Argument(metavar="PATH", help=PATH_HELP)],
    fields: Fields = None,
    version: Version = None,
    writing: ExportFlags,
    connection: Connection,
) -> None:
    """Write a table to a file or a folder, whole or not at all.

    A path with a known ending is one file, which is replaced. Any other is a new folder with a
    file for each chunk, in Parquet unless --format says otherwise.

    \b
    Examples:
      gridbatch export scans scans.parquet
      gridbatch export scans for-excel.csv --bom --escape-formulas
      gridbatch export scans s3://archive/scans --partition-by day --on-workers
      gridbatch export scans lake/scans --format delta --append
      gridbatch export scans 'postgresql://ann@db/shop#scans' --replace
    """
    _write(table, version, fields, path, writing, connection)


def _write(
    name: str,
    version: int | None,
    fields: list[str] | None,
    path: str,
    writing: WriteFlags,
    connection: Connection,
) -> None:
    writing.check(path)
    with connection.open() as grid:
        writing.write(_selected(grid, name, version, fields), path)
        report_written(records_made(grid), path)


def _selected(grid: "Grid", name: str, version: int | None, fields: list[str] | None) -> "Table":
    table = grid.snapshot(name) if version is None else grid.table(name, version=version)
    if not fields:
        return table
    return table.select(match_fields(fields, table.describe().schema.names, "--fields"))


def _print_json_records(records: "pa.Table") -> None:
    from gridbatch.formats.export.rendering import json_objects

    names = records.schema.names
    objects = (json_objects(names, batch.columns, len(batch)) for batch in records.to_batches())
    lines = ",".join(f"\n  {text}" for texts in objects for text in texts.to_pylist())
    with escaping_on_a_terminal():
        print(f"[{lines}\n]", flush=True)
