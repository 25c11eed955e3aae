"""The commands about jobs: `jobs` and `cancel`."""

import time
from typing import Annotated

import typer

from gridbatch.cli.command import AsJson, client_command
from gridbatch.cli.connecting import Connection, admin
from gridbatch.cli.terminal import print_json, remark, say
from gridbatch.client.showing.printing import print_table
from gridbatch.model.errors import JobError, did_you_mean
from gridbatch.model.reports import JobReport, JobState
from gridbatch.model.units import format_bytes

commands = typer.Typer()


@commands.command()
@client_command
def jobs(*, as_json: AsJson = False, connection: Connection) -> None:
    """List the running and the recent jobs, oldest first.

    \b
    Example:
      gridbatch jobs --address 10.0.0.1:7400
    """
    with connection.open() as grid:
        reports = grid.jobs()
    if as_json:
        print_json([vars(r) | {"tasks": r.tasks, "tasks_done": r.tasks_done} for r in reports])
    elif not reports:
        remark(f"There are no jobs {admin(grid).whereabouts}.")
    else:
        headings = ("job", "state", "started", "time", "tasks", "shuffled", "description")
        print_table(headings, map(_row, reports), numbers=headings[3:6])
        for report in reports:
            if report.state is JobState.FAILED and report.failure:
                cause = report.failure.message.partition("\n")[0]
                say(f"{report.id} failed: {cause}")


def _row(report: JobReport) -> tuple[str, ...]:
    return (
        report.id,
        report.state,
        time.strftime("%b %d %H:%M:%S", time.localtime(report.submitted_at)),
        f"{report.seconds:,.1f} s",
        f"{report.tasks_done}/{report.tasks}",
        format_bytes(report.bytes_shuffled),
        report.description,
    )


@commands.command()
@client_command
def cancel(
    *,
    job: Annotated[str, typer.Argument(metavar="JOB", help="Its id, as `jobs` shows it.")],
    connection: Connection,
) -> None:
    """Stop a job. It saves nothing, and its files are cleared away.

    \b
    Example:
      gridbatch cancel 5f0c2a9d41b7e386 --address 10.0.0.1:7400
    """
    connection.require_cluster("cancel")
    with connection.open() as grid:
        states = {report.id: report.state for report in grid.jobs()}
        if job not in states:
            raise JobError(f"There is no job {job!r}.{did_you_mean(job, states)}")
        state = states[job]
        # Ending a job that has succeeded would take its result from the client that reads it.
        if state is JobState.RUNNING:
            found = grid.job(job)
            found.cancel()
            state = found.report().state
    if state is not JobState.CANCELLED:
        raise JobError(f"Job {job} has already {state}.")
    say(f"Job {job} is cancelled.")
