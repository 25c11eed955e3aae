"""The commands that look after stored data: `fsck`, `backup`, `restore` and `drain`."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.command import AsJson, client_command
from gridbatch.cli.connecting import Connection, admin
from gridbatch.cli.terminal import counted, print_json, say
from gridbatch.model.errors import StorageError, UsageError
from gridbatch.model.units import format_bytes

if TYPE_CHECKING:
    from gridbatch.storage.reports import NodeInfo

commands = typer.Typer()


@commands.command()
@client_command
def fsck(
    *,
    accept_catalog: Annotated[
        bool,
        typer.Option(
            "--accept-catalog",
            help="First go on from a restored catalog. Newer files are set aside, not deleted.",
        ),
    ] = False,
    as_json: AsJson = False,
    connection: Connection,
) -> None:
    """Read every replica, and have the damaged ones replaced.

    The exit status is 0 only if every replica was intact and no chunk has too few.
    A table that is short of replicas only for want of workers is a warning.

    \b
    Example:
      gridbatch fsck --address 10.0.0.1:7400
    """
    with connection.open() as grid:
        if accept_catalog:
            admin(grid).accept_catalog()
        report = admin(grid).fsck()
    if as_json:
        print_json({"is_healthy": report.is_healthy, **vars(report)})
    else:
        for problem in report.problems:
            say(problem)
        for warning in report.warnings:
            say(f"Warning: {warning}")
        verdict = "healthy" if report.is_healthy else counted(len(report.problems), "problem")
        if report.is_healthy and report.warnings:
            verdict = f"{counted(len(report.warnings), 'warning')}, otherwise healthy"
        say(
            f"Checked {counted(report.replicas_checked, 'replica')}"
            f" ({format_bytes(report.bytes_checked)}) {admin(grid).whereabouts}: {verdict}."
        )
    if not report.is_healthy:
        raise typer.Exit(1)


@commands.command()
@client_command
def backup(
    *,
    destination: Annotated[
        str, typer.Argument(metavar="DEST", help="A file, or with --full a folder or s3:// URL.")
    ],
    full: Annotated[
        bool, typer.Option("--full", help="Copy the tables, records and all, for `restore`.")
    ] = False,
    connection: Connection,
) -> None:
    """Copy the tables, or only their catalog, while the cluster runs.

    A full backup replaces the one that is in DEST, and copies only what is new. The catalog alone
    says which files make up each table, and holds no records.

    \b
    Examples:
      gridbatch backup --full s3://backups/gridbatch --address 10.0.0.1:7400
      gridbatch backup catalog-monday.db --address 10.0.0.1:7400
    """
    if not full and destination.lower().startswith("s3://"):
        raise UsageError("Only a backup with --full can go to S3.")
    with connection.open() as grid:
        num_tables = len(grid.tables())
        if not (num_tables or connection.master):
            # Run in the wrong folder, it would put an empty catalog over last night's backup.
            raise StorageError(
                f"There are no tables {admin(grid).whereabouts} to back up."
                " Give --address or --data-dir."
            )
        if not full:
            admin(grid).back_up_catalog(Path(destination))
            say(f"Wrote the catalog of {counted(num_tables, 'table')} to {destination}.")
            return
        with _counting_files() as show:
            summary = admin(grid).back_up(destination, show)
    say(
        f"Backed up {counted(len(summary.tables), 'table')} ({format_bytes(summary.num_bytes)}) to"
        f" {destination}, copying {format_bytes(summary.num_bytes_copied)}."
    )


@commands.command()
@client_command
def restore(
    *,
    source: Annotated[
        str, typer.Argument(metavar="DEST", help="The folder or s3:// URL of a full backup.")
    ],
    table: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this table. Repeatable.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the tables that have the same names.")
    ] = False,
    connection: Connection,
) -> None:
    """Bring back the tables of a full backup, all at once.

    They can go into any cluster or data folder, and keep their layouts and commit ids.

    \b
    Example:
      gridbatch restore s3://backups/gridbatch --table sales --replace
    """
    with connection.open() as grid, _counting_files() as show:
        summary = admin(grid).restore(source, table or (), show, replace=replace)
        whereabouts = admin(grid).whereabouts
    made_at = datetime.fromtimestamp(summary.made_at_us / 1e6).astimezone()
    say(
        f"Restored {counted(len(summary.tables), 'table')} ({format_bytes(summary.num_bytes)})"
        f" {whereabouts}, as of {made_at.isoformat(' ', 'seconds')}."
    )


@contextlib.contextmanager
def _counting_files() -> Iterator[Callable[[int, int], None]]:
    from gridbatch.client.showing.progress import ProgressDisplay

    with ProgressDisplay(sys.stderr.isatty()) as progress:
        yield functools.partial(progress.show_steps, "copy files")


@commands.command()
@client_command
def drain(
    *,
    worker: Annotated[
        str, typer.Argument(metavar="WORKER", help="Its id or address, as `status` shows them.")
    ],
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Let the worker hold replicas again.")
    ] = False,
    connection: Connection,
) -> None:
    """Move every replica off a worker, so that it can be stopped.

    Ctrl-C stops only the waiting. The draining goes on until --cancel.

    \b
    Example:
      gridbatch drain 10.0.0.5:7402 --address 10.0.0.1:7400
    """
    from gridbatch.client.showing.progress import ProgressDisplay

    connection.require_cluster("drain")
    most_replicas = 0

    def show(node: "NodeInfo") -> None:
        nonlocal most_replicas
        if node.num_replicas is not None:
            most_replicas = max(most_replicas, node.num_replicas)
            progress.show_steps("move replicas", most_replicas - node.num_replicas, most_replicas)

    with connection.open() as grid, ProgressDisplay(sys.stderr.isatty()) as progress:
        if cancel:
            admin(grid).cancel_drain(worker)
        else:
            admin(grid).drain(worker, show)
    say(f"Worker {worker} {'takes replicas again' if cancel else 'is empty, and can be stopped'}.")
