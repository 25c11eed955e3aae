"""The commands that read files: `duplicates` and `load`."""

from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.change_flags import ChangeFlags
from gridbatch.cli.command import AsJson, client_command
from gridbatch.cli.connecting import JobConnection, records_made
from gridbatch.cli.field_names import FIELDS, match_fields
from gridbatch.cli.read_flags import FILES_HELP, READ_FLAGS, ReadFlags
from gridbatch.cli.tables import table_facts
from gridbatch.cli.terminal import counted, print_json, remark, say
from gridbatch.cli.write_flags import STANDARD_OUTPUT, OutputFlags, report_written
from gridbatch.model.errors import ConflictError, TableExistsError, UsageError

if TYPE_CHECKING:
    from gridbatch.client.actions.table import TableDescription

commands = typer.Typer()


@commands.command()
@client_command
def duplicates(
    *,
    files: Annotated[list[str] | None, typer.Argument(metavar="FILE", help=FILES_HELP)] = None,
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

    if bool(files) == (table is not None):
        raise UsageError("Give either files or --table NAME.")
    writing.check(output)
    if table is None:
        with opened(files or (), reading) as source:
            keys = source.match(by, "--by")
            with connection.open(uses_tables=reading.rejects is not None) as grid:
                writing.write(source.read(grid).duplicates(keys), output)
                report_written(records_made(grid) - source.report_rejects(grid), output)
    elif given := reading.given():
        raise UsageError(f"{READ_FLAGS[min(given)]} is for reading files, not for --table.")
    else:
        with connection.open() as grid:
            stored = grid.snapshot(table)
            keys = match_fields(by, stored.describe().schema.names, "--by")
            writing.write(stored.duplicates(keys), output)
            report_written(records_made(grid), output)


@commands.command()
@client_command
def load(
    *,
    files: Annotated[list[str], typer.Argument(metavar="FILE", help=FILES_HELP)],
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
    changing: ChangeFlags,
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
      gridbatch load log.csv --table people --upsert --on id --latest-by seq --delete-when op=D
      zcat old.csv.gz | gridbatch load - --table old --type zip=string
    """
    from gridbatch.cli.inputs import opened

    mode = changing.mode
    if order_by and not index:
        raise UsageError("--order-by sorts the records within each key, so it needs --index.")
    with opened(files, reading) as source, connection.open() as grid:
        keys = source.match(index or (), "--index")
        order = [name for name in source.match(order_by or (), "--order-by") if name not in keys]
        records = source.read(grid)
        present = grid.table(table).describe() if table in grid.tables() else None
        stored = present.schema if present else None
        if present and commit_id and grid.has_commit(table, commit_id):
            remark(f"{table!r} has already taken the commit id {commit_id!r}, so it is unchanged.")
            return _report_load(present, 0, 0, as_json)
        if present and mode == "create":
            raise TableExistsError(
                f"The table {table!r} already exists. Give --append or --replace, or --upsert."
            )
        if present and mode != "replace":
            _check_layout(present, keys, order, chunks)
        elif keys:
            records = records.distribute(keys, order_by=order, chunks=chunks)
        elif chunks:
            records = records.rechunk(chunks)
        saved = records.save(
            table,
            mode=changing.as_upsert(source, records, stored) if changing.upsert else mode,
            commit_id=commit_id,
            replicas=replicas,
            new_fields=changing.new_fields,
            keep=changing.keep,
        )
        rejected = source.report_rejects(grid)
        _report_load(saved.describe(), records_made(grid) - rejected, rejected, as_json)


def _report_load(table: "TableDescription", loaded: int, rejected: int, as_json: bool) -> None:
    if as_json:
        print_json(table_facts(table) | {"records_loaded": loaded, "rows_rejected": rejected})
        return
    indexed = f", indexed by {', '.join(table.index)}" if table.index else ""
    total = "" if loaded == table.num_records else f" It has {table.num_records:,} in all."
    say(f"Loaded {counted(loaded, 'record')} into {table.name!r}{indexed}.{total}")


def _check_layout(
    table: "TableDescription", index: list[str], order_by: list[str], chunks: int | None
) -> None:
    """An append keeps the table's layout, so flags that ask for another must not pass unheard."""
    for flag, wanted, present in (
        ("--index", ",".join(index), ",".join(table.index)),
        ("--order-by", ",".join(order_by), ",".join(table.order_by)),
        ("--chunks", chunks, table.num_chunks if table.index else None),
    ):
        if wanted and wanted != present:
            has = f"{flag} {present}" if present else f"no {flag}"
            raise ConflictError(
                f"The table {table.name!r} was stored with {has}, and an append or upsert keeps"
                f" its layout. Leave out {flag} {wanted}."
            )
