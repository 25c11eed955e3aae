"""The commands that look after stored data: `fsck`, `backup` and `drain`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.command import AsJson, client_command
from gridbatch.cli.connecting import Connection, admin
from gridbatch.cli.terminal import counted, print_json, say
from gridbatch.model.errors import StorageError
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
        verdict = "healthy" if report.is_healthy else counted(len(report.problems), "problem")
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
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write the copy.")],
    connection: Connection,
) -> None:
    """Copy the catalog to a file, while the cluster runs.

    The catalog says which files make up each table. The records are not in it: `export` copies
    those.

    \b
    Example:
      gridbatch backup catalog-monday.db --address 10.0.0.1:7400
    """
    with connection.open() as grid:
        num_tables = len(grid.tables())
        if not (num_tables or connection.master):
            # Run in the wrong folder, it would put an empty catalog over last night's backup.
            raise StorageError(
                f"There are no tables {admin(grid).whereabouts} to back up."
                " Give --address or --data-dir."
            )
        admin(grid).back_up_catalog(file)
    say(f"Wrote the catalog of {counted(num_tables, 'table')} to {file}.")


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
    from gridbatch.client.progress import ProgressDisplay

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
