"""The `gridbatch` command.

Every command's module is loaded for `--help`, so each imports what is slow inside its functions.
"""

import os
import signal
import sys
import time
from typing import Annotated

import typer

from gridbatch.cli import files, jobs, node, records, status, storage, tables
from gridbatch.cli.demo import command as demo
from gridbatch.cli.terminal import printable
from gridbatch.model.errors import GridBatchError
from gridbatch.model.version import VERSION

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CLEAN_UP_SECONDS = 3

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    # Typer ends quietly on a closed pipe, but only if the write fails while it is in charge.
    result_callback=lambda *_, **__: sys.stdout.flush(),
)
for module in (demo, files, records, tables, status, jobs, storage, node):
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


def _unwind(number: int, _: object) -> None:
    """Leave by way of every `finally`, so that the job is cancelled and no half export is left."""
    patient_until = time.monotonic() + _CLEAN_UP_SECONDS

    # Wrappers such as `timeout` deliver one Ctrl-C twice, so only a later one cuts the clean-up.
    def insist(number: int, _: object) -> None:
        if time.monotonic() > patient_until:
            os._exit(128 + number)

    for each in _ENDING_SIGNALS:
        signal.signal(each, insist)
    sys.exit(128 + number)


def main() -> None:
    for number in _ENDING_SIGNALS:
        signal.signal(number, _unwind)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="gridbatch")
    except (GridBatchError, OSError) as error:
        sys.exit(printable(f"Error: {error}", keep="\n"))
