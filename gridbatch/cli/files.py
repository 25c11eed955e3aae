"""The commands that read files: `duplicates` and `load`."""

from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.command import AsJson, client_command
from gridbatch.cli.connecting import JobConnection
from gridbatch.cli.field_names import match_fields
from gridbatch.cli.read_flags import FILES_HELP, READ_FLAGS, ReadFlags
from gridbatch.cli.terminal import counted, print_json, remark, say
from gridbatch.cli.write_flags import STANDARD_OUTPUT, OutputFlags
from gridbatch.model.errors import ConflictError, UsageError

if TYPE_CHECKING:
    from gridbatch.client.table_actions import TableDescription
    from gridbatch.sync import Grid, Table

FIELDS = "FIELD[,FIELD...]"

commands = typer.Typer()


@commands.command()
@client_command
def duplicates(
    *,
    files: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help=FILES_HELP)] = None,
    by: Annotated[list[str], typer.Option(metavar=FIELDS, help="The fields that make the key.")],
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="Search a stored table, not files.")
    ] = None,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            show_default=False,
            help="In the format that its ending names. [default: CSV on standard output]",
        ),
    ] = STANDARD_OUTPUT,
    reading: ReadFlags,
    writing: OutputFlags,
    connection: JobConnection,
) -> None:
    """Find every record whose key occurs more than once.

    Records with the same key come together, in the input's order. An empty key matches nothing.

    \b
    Examples:
      gridbatch duplicates scans.csv --by barcode
      gridbatch duplicates 'orders/*.csv.gz' --by customer,day --output repeats.parquet
      gridbatch duplicates --table scans --by barcode
    """
    from gridbatch.cli.inputs import opened

    def find(grid: "Grid", source: "Table", keys: list[str]) -> None:
        writing.write(source.duplicates(keys), output)
        report_written(grid, output)

    if bool(files) == (table is not None):
        raise UsageError("Give either files or --table NAME.")
    writing.check(output)
    if table is not None:
        for name in reading.given():
            raise UsageError(f"{READ_FLAGS[name]} is for reading files, not for --table.")
        with connection.open() as grid:
            stored = grid.snapshot(table)
            find(grid, stored, match_fields(by, stored.describe().schema.names, "--by"))
        return
    with (
        opened(files or (), reading) as source,
        connection.open(uses_tables=reading.rejects is not None) as grid,
    ):
        find(grid, source.read(grid), source.match(by, "--by"))
        source.count_rejects(grid)


def report_written(grid: "Grid", path: str) -> None:
    if path != STANDARD_OUTPUT:
        remark(f"Wrote {path}.")


@commands.command()
@client_command
def load(
    *,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=FILES_HELP)],
    table: Annotated[str, typer.Option(metavar="NAME", help="The table to store them in.")],
    index: Annotated[
        list[str] | None, typer.Option(metavar=FIELDS, help="Partition and sort by this key.")
    ] = None,
    order_by: Annotated[
        list[str] | None, typer.Option(metavar=FIELDS, help="The order within each key.")
    ] = None,
    chunks: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Chunks. Tables with the default join in place."),
    ] = None,
    append: Annotated[
        bool, typer.Option("--append", help="Add to the table, in its layout and types.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Swap the table's contents.")] = False,
    commit_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Do nothing if the table has taken this id before."),
    ] = None,
    replicas: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Copies of each chunk. [default: the cluster's]"),
    ] = None,
    as_json: AsJson = False,
    reading: ReadFlags,
    connection: JobConnection,
) -> None:
    """Store files as a table, whole or not at all.

    With --index, later joins and searches on that key move no data.

    \b
    Examples:
      gridbatch load scans.csv --table scans --index barcode --order-by scanned_at
      gridbatch load monday.csv --table scans --append --commit-id monday
      zcat old.csv.gz | gridbatch load - --table old --type zip=string
    """
    from gridbatch.cli.inputs import opened
    from gridbatch.cli.tables import table_facts

    if append and replace:
        raise UsageError("Give --append or --replace, not both.")
    if order_by and not index:
        raise UsageError("--order-by sorts the records within each key, so it needs --index.")
    with opened(files, reading) as source, connection.open() as grid:
        records = source.read(grid)
        keys = source.match(index or (), "--index")
        order = [name for name in source.match(order_by or (), "--order-by") if name not in keys]
        before = grid.table(table).describe() if table in grid.tables() else None
        if append and before:
            _check_layout(before, keys, order, chunks)
        elif keys:
            records = records.distribute(keys, order_by=order, chunks=chunks)
        elif chunks:
            records = records.rechunk(chunks)
        mode = "append" if append else "replace" if replace else "create"
        saved = records.save(table, mode=mode, commit_id=commit_id, replicas=replicas).describe()
        rejected = source.count_rejects(grid)
    added = saved.num_records - (before.num_records if append and before else 0)
    if as_json:
        print_json(table_facts(saved) | {"records_loaded": added, "rows_rejected": rejected})
    else:
        indexed = f", indexed by {', '.join(saved.index)}" if saved.index else ""
        say(f"Loaded {counted(added, 'record')} into {table!r}{indexed}.")


def _check_layout(
    table: "TableDescription", index: list[str], order_by: list[str], chunks: int | None
) -> None:
    """An append keeps the table's layout, so flags that ask for another must not pass unheard."""
    for flag, wanted, present in (
        ("--index", ",".join(index), ",".join(table.index)),
        ("--order-by", ",".join(order_by), ",".join(table.order_by)),
        ("--chunks", chunks, table.num_chunks if table.index else chunks),
    ):
        if wanted and wanted != present:
            has = f"{flag} {present}" if present else f"no {flag}"
            raise ConflictError(
                f"The table {table.name!r} was stored with {has}, and an append keeps its layout."
                f" Leave out {flag} {wanted}."
            )
