"""The `gridbatch` command.

Every command's module is loaded for `--help`, so each imports what is slow inside its functions.
"""

import sys
from typing import Annotated

import typer

from gridbatch.cli import diff, files, jobs, node, records, sql, status, storage, tables, versions
from gridbatch.cli.demo import command as demo
from gridbatch.cli.interrupts import unwinding_on_signals
from gridbatch.client.showing.printing import printable
from gridbatch.model.errors import GridBatchError
from gridbatch.model.version import VERSION

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    # Typer ends quietly on a closed pipe, but only if the write fails while it is in charge.
    result_callback=lambda *_, **__: sys.stdout.flush(),
)
for module in (demo, sql, files, diff, records, tables, versions, status, jobs, storage, node):
    app.add_typer(module.commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gridbatch {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Batch jobs on cheap clusters: index a table once, then join and group it in place."""


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with unwinding_on_signals():
            app(prog_name="gridbatch")
    except (GridBatchError, OSError) as error:
        sys.exit(printable(f"Error: {error}", keep="\n"))
