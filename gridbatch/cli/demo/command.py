"""The `demo` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.command import AsJson, client_command
from gridbatch.cli.connecting import JobConnection
from gridbatch.cli.terminal import print_json, say
from gridbatch.model.errors import JobError
from gridbatch.model.units import format_bytes

if TYPE_CHECKING:
    from gridbatch.cli.demo.steps import Step

_ROW = "{:26} {:10} {:>10} {:>8} {:>7} {:>10}  {}"

commands = typer.Typer()


@commands.command()
@client_command
def demo(
    *,
    scans: Annotated[
        int, typer.Option(min=200, metavar="N", help="How many scans to make up.")
    ] = 1_000_000,
    as_json: AsJson = False,
    connection: JobConnection,
) -> None:
    """Audit a million made-up barcode scans, start to end.

    It plants faults in the scans, indexes them once, finds the faults, and checks that it found
    exactly those. It leaves no file and no table behind.

    \b
    Example:
      gridbatch demo --scans 5000000
    """
    from gridbatch.cli.demo.mail import generate
    from gridbatch.cli.demo.steps import run_steps

    tell = (lambda _: None) if as_json else say
    steps = []
    with connection.open(uses_tables=False) as grid:
        tell(f"Auditing {scans:,} made-up barcode scans, with faults planted in them.")
        tell("")
        tell(_ROW.format("", "operator", "records", "planted", "time", "moved", "").rstrip())
        for step in run_steps(grid, generate(scans)):
            steps.append(step)
            tell(_row(step))
    if as_json:
        print_json({"scans": scans, "steps": steps})
    if wrong := [f"{step.name} ({step.operator})" for step in steps if not step.is_right]:
        raise JobError(f"The audit did not find exactly what was planted: {', '.join(wrong)}.")
    tell("")
    tell(f"Found every planted fault and nothing else, in {sum(s.seconds for s in steps):.1f} s.")
    tell("Indexing moves each record once; after that, questions by barcode move nothing.")
    tell("Question 3 regroups the scans by station, and 4 sends out only the rules.")


def _row(step: "Step") -> str:
    return _ROW.format(
        step.name,
        step.operator,
        f"{step.records:,}",
        "" if step.planted is None else f"{step.planted:,}",
        f"{step.seconds:.2f} s",
        format_bytes(step.bytes_shuffled),
        "ok" if step.is_right else "WRONG",
    )
