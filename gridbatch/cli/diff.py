"""The `diff` command."""

import contextlib
from collections import Counter
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Annotated

import typer

from gridbatch.cli.command import client_command, errors_naming
from gridbatch.cli.connecting import JobConnection
from gridbatch.cli.field_names import FIELDS, match_field, match_fields
from gridbatch.cli.read_flags import READ_FLAGS, ReadFlags
from gridbatch.cli.terminal import counted, remark
from gridbatch.cli.write_flags import STANDARD_OUTPUT, OutputFlags, report_written
from gridbatch.model.errors import UsageError

if TYPE_CHECKING:
    from gridbatch.sync import Table

_TABLE = "table:"
_SIDE_HELP = "A file, a folder, a pattern, an s3:// URL or a database's URI#TABLE; or table:NAME."
_EXIT_IF_DIFFERENT = 3

commands = typer.Typer()


@commands.command()
@client_command
def diff(
    *,
    first: Annotated[str, typer.Argument(metavar="A", help=_SIDE_HELP)],
    second: Annotated[str, typer.Argument(metavar="B", help="The same, for the other side.")],
    on: Annotated[
        list[str] | None, typer.Option(metavar=FIELDS, help="The key. [default: a table's index]")
    ] = None,
    tolerance: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=NUMBER", help="The largest difference that counts as equal."),
    ] = None,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 3 if any key differs.")
    ] = False,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            show_default=False,
            help="In the format that its ending names. [default: CSV on standard output]",
        ),
    ] = STANDARD_OUTPUT,
    reading: ReadFlags,
    writing: OutputFlags,
    connection: JobConnection,
) -> None:
    """List the keys that are removed, added, changed or repeated between A and B.

    A count by change and by field goes to standard error.

    \b
    Examples:
      gridbatch diff monday.csv tuesday.csv --on order_id
      gridbatch diff table:orders bank.parquet --tolerance amount=0.01 --exit-code
    """
    from gridbatch.cli.inputs import opened

    sides = (first, second)
    paths = [side for side in dict.fromkeys(sides) if not side.startswith(_TABLE)]
    if not paths and (given := reading.given()):
        raise UsageError(f"{READ_FLAGS[min(given)]} is for reading files, not stored tables.")
    limits = [_parsed_tolerance(setting) for setting in tolerance or ()]
    writing.check(output)
    uses_tables = reading.rejects is not None or any(side not in paths for side in sides)
    with contextlib.ExitStack() as stack:
        files = {
            path: stack.enter_context(opened([path], reading, shares_flags=len(paths) > 1))
            for path in paths
        }
        grid = stack.enter_context(connection.open(uses_tables=uses_tables))
        stored = {s: grid.snapshot(s.removeprefix(_TABLE)) for s in sides if s not in files}
        schema = next((table.schema() for table in stored.values()), None)
        beside = schema or next(filter(None, (each.known_schema for each in files.values())), None)
        a, b = (files[side].read(grid, beside) if side in files else stored[side] for side in sides)
        typed = [name for name, _ in limits]
        if schema is None:
            keys, names = files[first].match(on or (), "--on"), files[first].fields(typed)
        else:
            keys, names = match_fields(on or (), schema.names, "--on"), schema.names
        by_field = {match_field(name, names, "--tolerance"): limit for name, limit in limits}
        with errors_naming({"on": "--on"}):
            found = a.diff(b, keys or None, tolerance=by_field).cache()
        writing.write(found, output)
        for path in paths[:1]:
            files[path].report_rejects(grid)
        num_keys = found.describe().num_records
        report_written(num_keys, output)
        _report(found, num_keys)
    if exit_code and num_keys:
        raise typer.Exit(_EXIT_IF_DIFFERENT)


def _parsed_tolerance(setting: str) -> tuple[str, Decimal]:
    name, _, number = setting.rpartition("=")
    with contextlib.suppress(InvalidOperation):
        if name:
            return name, Decimal(number)
    raise UsageError(f"--tolerance takes FIELD=NUMBER, not {setting!r}.")


def _report(found: "Table", num_keys: int) -> None:
    if not num_keys:
        remark("No key differs.")
        return
    changes: Counter[str] = Counter()
    fields: Counter[str] = Counter()
    for batch in found.select("_change", "_fields").batches():
        for counts, values in ((changes, batch["_change"]), (fields, batch["_fields"].flatten())):
            counts.update({n["values"]: n["counts"] for n in values.value_counts().to_pylist()})
    by_change = ", ".join(f"{count:,} {change}" for change, count in sorted(changes.items()))
    remark(f"{counted(num_keys, 'key')} differ{'s' * (num_keys == 1)}: {by_change}.")
    if fields:
        by_field = ", ".join(f"{name} {count:,}" for name, count in fields.most_common())
        remark(f"Changes by field: {by_field}.")
