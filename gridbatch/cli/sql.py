"""The command `sql`."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.command import client_command
from gridbatch.cli.connecting import JobConnection, records_made
from gridbatch.cli.terminal import counted, remark
from gridbatch.cli.write_flags import PATH_HELP, STANDARD_OUTPUT, ExportFlags, report_written
from gridbatch.client.showing.printing import printable
from gridbatch.model.errors import GridBatchError, InputError, UsageError

if TYPE_CHECKING:
    from gridbatch.sync import Grid

_MAX_RECORDS_SHOWN = 100

commands = typer.Typer()


@commands.command()
@client_command
def sql(
    *,
    query: Annotated[
        str | None, typer.Argument(metavar="[QUERY]", help="Statements, with ; between them.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="PATH", help="Read them from this file.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PATH", help=PATH_HELP)
    ] = None,
    writing: ExportFlags,
    connection: JobConnection,
) -> None:
    """Run SQL on files and stored tables.

    The statements run in turn, and the first that fails ends the run. With none given, they are
    read from standard input, which in a terminal is a prompt. A result is printed as CSV, or in a
    terminal as a table of its first 100 records.

    \b
    Examples:
      gridbatch sql "SELECT dock, count(*) FROM 'scans.csv' GROUP BY dock"
      gridbatch sql "CREATE TABLE scans WITH (index = 'barcode') AS FROM 'scans.csv'"
      gridbatch sql --file report.sql --output report.parquet
    """
    from gridbatch.sql.parsing import split_statements
    from gridbatch.sql.query import is_query, uses_stored_tables

    if query is not None and file is not None:
        raise UsageError("Give a query or --file, not both.")
    writing.check(output or STANDARD_OUTPUT)
    if query is None and file is None and output is None and sys.stdin.isatty():
        with connection.open() as grid:
            return _converse(grid, writing)
    statements = split_statements(_text_of(file) if query is None else query)
    # All are parsed first, so that a slip in a late one leaves no work half done.
    num_queries = sum(map(is_query, statements))
    if not statements:
        raise UsageError("There is no statement to run.")
    if output not in (None, STANDARD_OUTPUT) and num_queries != 1:
        raise UsageError(f"--output takes the result of one query, and there are {num_queries}.")
    with connection.open(uses_tables=any(map(uses_stored_tables, statements))) as grid:
        for statement in statements:
            _run(grid, statement, output, writing)


def _text_of(file: Path | None) -> str:
    try:
        return (sys.stdin.buffer.read() if file is None else file.read_bytes()).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file or 'The input'} is not UTF-8: {error}.") from None


def _run(grid: "Grid", statement: str, output: str | None, writing: ExportFlags) -> None:
    from gridbatch.client.showing.printing import print_records
    from gridbatch.sql.query import is_query

    if not is_query(statement):
        remark(f"Done: {counted(grid.execute(statement), 'record')}.")
    elif output is None and sys.stdout.isatty() and writing == ExportFlags():
        first = grid.sql(statement).limit(_MAX_RECORDS_SHOWN + 1).collect()
        print_records(first.slice(0, _MAX_RECORDS_SHOWN))
        if len(first) > _MAX_RECORDS_SHOWN:
            remark("There are more records. --output - prints them all.")
    else:
        writing.write(grid.sql(statement), output or STANDARD_OUTPUT)
        report_written(records_made(grid), output or STANDARD_OUTPUT)


def _converse(grid: "Grid", writing: ExportFlags) -> None:
    from gridbatch.sql.parsing import split_statements

    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  Gives `input` editing and a history.
    remark("End each statement with a semicolon. Ctrl-C gives one up, and Ctrl-D leaves.")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    while True:
        try:
            for statement in split_statements("".join(_typed_lines())):
                _run(grid, statement, None, writing)
        except EOFError:
            return
        except KeyboardInterrupt:
            remark("")
        except (GridBatchError, OSError) as error:
            print(printable(f"Error: {error}", keep="\n"), file=sys.stderr)


def _typed_lines() -> Iterator[str]:
    from gridbatch.sql.parsing import is_finished

    text = ""
    while not is_finished(text):
        line = input("...> " if text.strip() else "sql> ") + "\n"
        text += line
        yield line
