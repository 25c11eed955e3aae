"""The commands about a table's past: `history`, `revert` and `erase`."""

from typing import Annotated

import typer

from gridbatch.cli.command import AsJson, TableName, client_command
from gridbatch.cli.connecting import Connection, JobConnection
from gridbatch.cli.read_flags import ReadFlags
from gridbatch.cli.terminal import counted, print_json, say
from gridbatch.client.showing.printing import print_table

commands = typer.Typer()


@commands.command()
@client_command
def history(*, table: TableName, as_json: AsJson = False, connection: Connection) -> None:
    """List a table's kept versions, oldest first.

    Only the latest is kept, unless the table was loaded with --keep.

    \b
    Example:
      gridbatch history scans
    """
    with connection.open() as grid:
        versions = grid.history(table)
    if as_json:
        print_json([vars(v) | {"committed_at": v.committed_at.isoformat()} for v in versions])
        return
    headings = ("version", "committed", "operation", "commit id", "added", "removed", "records")
    rows = (
        (
            str(each.version),
            each.committed_at.astimezone().isoformat(sep=" ", timespec="seconds"),
            each.operation,
            each.commit_id or "",
            *(f"{n:,}" for n in (each.records_added, each.records_removed, each.num_records)),
        )
        for each in versions
    )
    print_table(headings, rows, numbers=(headings[0], *headings[4:]))


@commands.command()
@client_command
def revert(
    *,
    table: TableName,
    version: Annotated[int, typer.Argument(min=1, metavar="VERSION", help="As `history` lists.")],
    connection: Connection,
) -> None:
    """Take a table back to a kept version.

    That makes a new version, and frees the commit ids taken since. Nothing is copied.

    \b
    Example:
      gridbatch revert scans 41
    """
    with connection.open() as grid:
        grid.revert({table: version})
        latest = grid.history(table)[-1]
    records = counted(latest.num_records, "record")
    say(f"Reverted {table!r} to version {version}. That is version {latest.version}, of {records}.")


@commands.command()
@client_command
def erase(
    *,
    table: TableName,
    keys: Annotated[
        str, typer.Option(metavar="FILE", help="Records that match one of these on all its fields.")
    ],
    reading: ReadFlags,
    connection: JobConnection,
) -> None:
    """Remove records from every kept version of a table, and from every file of the cluster.

    It cannot be undone.

    \b
    Example:
      gridbatch erase customers --keys forget.csv
    """
    from gridbatch.cli.inputs import opened

    with opened([keys], reading) as source, connection.open() as grid:
        count = grid.erase(table, keys=source.read(grid))
    say(f"Erased {counted(count, 'record')} from {table!r}, and any others from its kept versions.")
