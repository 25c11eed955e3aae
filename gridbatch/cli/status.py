"""The `status` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.command import AsJson, client_command
from gridbatch.cli.connecting import Connection, admin
from gridbatch.cli.terminal import counted, print_facts, print_json, say
from gridbatch.client.printing import print_table
from gridbatch.cluster.launch.node_options import DEFAULT_MASTER
from gridbatch.model.errors import UnreachableError
from gridbatch.model.reports import JobState
from gridbatch.model.units import format_bytes

if TYPE_CHECKING:
    from gridbatch.cluster.views import WorkerStatus

WAIT_SECONDS = 60
_POLL_SECONDS = 0.1
_NUMBERS = ("tasks", "memory", "disk free", "sent", "received")

commands = typer.Typer()


@commands.command()
@client_command
def status(
    *,
    wait_workers: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help=f"First wait for the master and N live workers, {WAIT_SECONDS} s in all.",
        ),
    ] = None,
    as_json: AsJson = False,
    connection: Connection,
) -> None:
    """Show a cluster's workers and their load.

    \b
    Example:
      gridbatch status --address 127.0.0.1:7400 --wait-workers 4
    """
    import asyncio

    if wait_workers is not None and connection.master:
        asyncio.run(_wait_for_workers(connection, wait_workers))
    with connection.open() as grid:
        cluster = grid.status()
        problem = admin(grid).problem()
        draining = {n.id for n in admin(grid).nodes() if n.draining}
        num_tables = len(grid.tables())
        num_jobs = sum(job.state is JobState.RUNNING for job in grid.jobs())
    if len(cluster.workers) < (wait_workers or 0):
        connection.require_cluster(f"--wait-workers {wait_workers}")
    if as_json:
        print_json(
            {
                "address": connection.master,
                "problem": problem,
                "num_tables": num_tables,
                "jobs_running": num_jobs,
                **vars(cluster),
                "workers": [vars(w) | {"draining": w.id in draining} for w in cluster.workers],
            }
        )
        return
    if connection.master:
        facts = {
            "master": connection.master,
            "name node": cluster.namenode_address,
            "workers": f"{len(cluster.workers)} live, {len(cluster.dead_workers)} dead",
            "jobs": f"{num_jobs} running",
            "tables": f"{num_tables:,}",
        }
    else:
        hint = f"none named, so commands run on this machine (try --address {DEFAULT_MASTER})"
        facts = {"cluster": hint, "tables": f"{num_tables:,} {admin(grid).whereabouts}"}
    print_facts(facts | ({"PROBLEM": problem} if problem else {}))
    rows = [_row(w, "draining" if w.id in draining else "live") for w in cluster.workers]
    rows += [_row(worker, "dead") for worker in cluster.dead_workers]
    if rows and connection.master:
        say()
        print_table(("worker", "address", "state", "rack", *_NUMBERS), rows, _NUMBERS)


def _row(worker: "WorkerStatus", state: str) -> list[str]:
    load = [
        f"{worker.tasks_running}/{worker.slots}",
        f"{format_bytes(worker.memory_used_bytes)} of {format_bytes(worker.memory_bytes)}",
        *map(format_bytes, (worker.disk_free_bytes, worker.bytes_sent, worker.bytes_received)),
    ]
    shown = ["" if state == "dead" else cell for cell in load]
    return [worker.id, worker.address, state, worker.rack or "", *shown]


async def _wait_for_workers(connection: Connection, wanted: int) -> None:
    import asyncio

    from gridbatch.client.connecting import connect

    reason = f"The master at {connection.master}, or its name node, does not answer."
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            while True:
                try:
                    async with connect(**connection.arguments()) as grid:
                        while (live := len((await grid.status()).workers)) < wanted:
                            reason = f"The cluster has {counted(live, 'live worker')}."
                            await asyncio.sleep(_POLL_SECONDS)
                        return
                except UnreachableError as error:
                    reason = str(error)
                    await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise UnreachableError(
            f"Waited {WAIT_SECONDS} s for {counted(wanted, 'worker')}. {reason}"
        ) from None
