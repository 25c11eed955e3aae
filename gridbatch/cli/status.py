"""The `status` command."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.command import AsJson, client_command
from gridbatch.cli.connecting import Connection, admin
from gridbatch.cli.terminal import counted, print_facts, print_json, say
from gridbatch.client.showing.printing import print_table
from gridbatch.cluster.launch.node_options import DEFAULT_MASTER
from gridbatch.model.errors import UnreachableError
from gridbatch.model.reports import JobState
from gridbatch.model.units import format_bytes

if TYPE_CHECKING:
    from gridbatch.cluster.views import WorkerStatus

WAIT_SECONDS = 60
_POLL_SECONDS = 0.1
_WARNINGS_LISTED = 5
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
        draining = {
            n.id: "drained" if n.drained else "draining" for n in admin(grid).nodes() if n.draining
        }
        tables = admin(grid).table_health()
        num_jobs = sum(job.state is JobState.RUNNING for job in grid.jobs())
    num_tables, warnings = len(tables), [table.shortage for table in tables if table.shortage]
    if len(cluster.workers) < (wait_workers or 0):
        connection.require_cluster(f"--wait-workers {wait_workers}")
    if as_json:
        print_json(
            {
                "address": connection.master,
                "problem": problem,
                "warnings": warnings,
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
            "restarted" if cluster.has_restarted else "started": time.strftime(
                "%b %d %H:%M:%S", time.localtime(cluster.started_at)
            ),
            "name node": cluster.namenode_address,
            "workers": f"{len(cluster.workers)} live, {len(cluster.dead_workers)} dead",
            "jobs": f"{num_jobs} running",
            "tables": f"{num_tables:,}",
        }
    else:
        hint = f"none named, so commands run on this machine (try --address {DEFAULT_MASTER})"
        facts = {"cluster": hint, "tables": f"{num_tables:,} {admin(grid).whereabouts}"}
    print_facts(facts | ({"PROBLEM": problem} if problem else {}))
    for warning in warnings[:_WARNINGS_LISTED]:
        say(f"Warning: {warning}")
    if (others := len(warnings) - _WARNINGS_LISTED) > 0:
        say(f"Warning: {counted(others, 'more table')} with too few replicas; --json has all.")
    rows = [_row(w, draining.get(w.id, "live"), _load(w)) for w in cluster.workers]
    rows += [_row(worker, "drained, stopped") for worker in cluster.drained_workers]
    rows += [_row(worker, "dead") for worker in cluster.dead_workers]
    if rows and connection.master:
        say()
        print_table(("worker", "address", "state", "rack", *_NUMBERS), rows, _NUMBERS)


def _row(worker: "WorkerStatus", state: str, load: list[str] | None = None) -> list[str]:
    return [worker.id, worker.address, state, worker.rack or "", *(load or [""] * len(_NUMBERS))]


def _load(worker: "WorkerStatus") -> list[str]:
    return [
        f"{worker.tasks_running}/{worker.slots}",
        f"{format_bytes(worker.memory_used_bytes)} of {format_bytes(worker.memory_bytes)}",
        *map(format_bytes, (worker.disk_free_bytes, worker.bytes_sent, worker.bytes_received)),
    ]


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
