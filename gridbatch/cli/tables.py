"""The commands about stored tables: `ls`, `describe`, `rm` and `compact`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from gridbatch.cli.command import AsJson, TableName, client_command
from gridbatch.cli.connecting import Connection, admin
from gridbatch.cli.terminal import counted, print_facts, print_json, remark, say
from gridbatch.client.showing.printing import print_table
from gridbatch.model.units import format_bytes

if TYPE_CHECKING:
    from gridbatch.client.actions.table import TableDescription
    from gridbatch.storage.reports import TableHealth

_LISTED = ("name", "index", "order_by", "num_records", "num_bytes", "num_chunks", "replicas")

commands = typer.Typer()


@commands.command()
@client_command
def ls(*, as_json: AsJson = False, connection: Connection) -> None:
    """List the stored tables.

    \b
    Example:
      gridbatch ls --address 10.0.0.1:7400
    """
    with connection.open() as grid:
        tables = admin(grid).table_health()
    if as_json:
        print_json([{name: getattr(table, name) for name in _LISTED} for table in tables])
    elif not tables:
        remark(f"There are no tables {admin(grid).whereabouts}. `gridbatch load` stores one.")
    else:
        headings = ("table", "records", "size", "chunks", "index")
        print_table(headings, map(_listed_row, tables), numbers=headings[1:4])
        for table in tables:
            if table.lost_chunks:
                remark(
                    f"{table.name!r} has {counted(len(table.lost_chunks), 'chunk')} on no live"
                    " worker: run `gridbatch fsck`."
                )


def _listed_row(table: "TableHealth") -> tuple[str, ...]:
    size, index = format_bytes(table.num_bytes), ", ".join(table.index)
    return table.name, f"{table.num_records:,}", size, f"{table.num_chunks:,}", index


@commands.command()
@client_command
def describe(*, table: TableName, as_json: AsJson = False, connection: Connection) -> None:
    """Show a table's size, index and fields.

    \b
    Example:
      gridbatch describe scans --json
    """
    with connection.open() as grid:
        found = grid.table(table).describe()
    if as_json:
        print_json(table_facts(found))
        return
    largest = format_bytes(max(found.chunk_bytes, default=0))
    print_facts(
        {
            "table": table,
            "records": f"{found.num_records:,}",
            "size": format_bytes(found.num_bytes),
            "index": ", ".join(found.index) or "none",
            **({"order by": ", ".join(found.order_by)} if found.order_by else {}),
            "chunks": f"{found.num_chunks:,}, the largest of {largest}",
            "segments": f"{found.num_segments:,}",
            "replicas": f"{found.replicas} wanted",
            "version": str(found.version),
        }
    )
    say()
    print_table(("field", "type"), [(field.name, str(field.type)) for field in found.schema])


def table_facts(table: "TableDescription") -> dict[str, Any]:
    schema = [{"name": field.name, "type": str(field.type)} for field in table.schema]
    return vars(table) | {"schema": schema}


@commands.command()
@client_command
def rm(
    *,
    tables: Annotated[list[str], typer.Argument(metavar="TABLE", help="Stored tables.")],
    connection: Connection,
) -> None:
    """Remove tables. Jobs that are reading one keep their version.

    \b
    Example:
      gridbatch rm scans manifest
    """
    with connection.open() as grid:
        # A mistyped name stops the command before anything has gone.
        sizes = {name: grid.table(name).describe().num_records for name in tables}
        for name, num_records in sizes.items():
            grid.drop(name)
            say(f"Removed {name!r}, of {counted(num_records, 'record')}.")


@commands.command()
@client_command
def compact(*, table: TableName, as_json: AsJson = False, connection: Connection) -> None:
    """Merge the segments that appends have left in each chunk.

    A cluster does this by itself in time. The records and their order stay the same.

    \b
    Example:
      gridbatch compact scans
    """
    with connection.open() as grid:
        before = grid.table(table).describe().num_segments
        grid.compact(table)
        after = grid.table(table).describe().num_segments
    if as_json:
        print_json({"name": table, "segments_before": before, "segments_after": after})
    elif after < before:
        say(f"Compacted {table!r} from {before:,} segments to {after:,}.")
    else:
        say(f"{table!r} is compact already.")
