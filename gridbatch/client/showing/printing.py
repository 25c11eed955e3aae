"""Records as text for people. The command line's `--help` loads it, so it imports little."""

import re
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_CELL_CHARACTERS = 60
# Control characters, line separators, marks that reorder text, and undecodable bytes of file names.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
GAP = "  "


def printable(text: str, *, keep: str = "") -> str:
    """Spell out, as `\\x1b` or `\\n`, whatever a terminal would act on."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: Collection[str] = ()
) -> None:
    """Align `numbers` to the right. Columns that do not fit a terminal go on below."""
    from rich.cells import cell_len

    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    blocks: list[list[list[str]]] = [[]]
    used = 0
    for column in zip(headings, *rows, strict=True):
        cells = [printable(cell) for cell in column]
        width = max(map(cell_len, cells))
        if used and used + width > room:
            blocks.append([])
            used = 0
        used += width + len(GAP)
        align = str.rjust if column[0] in numbers else str.ljust
        aligned = [align(cell, width + len(cell) - cell_len(cell)) for cell in cells]
        blocks[-1].append([aligned[0], "-" * width, *aligned[1:]])
    lines = ([GAP.join(row).rstrip() for row in zip(*block, strict=True)] for block in blocks)
    print("\n\n".join(map("\n".join, lines)))


def print_records(records: "pa.Table") -> None:
    from gridbatch.columns.types.families import is_number

    numbers = [field.name for field in records.schema if is_number(field.type)]
    print_table(records.schema.names, rows_of_text(records), numbers)


def rows_of_text(records: "pa.Table") -> Iterable[Sequence[str]]:
    """A null is empty, and a long value is shortened."""
    from gridbatch.formats.export.rendering import as_text

    columns = (as_text(column.combine_chunks()).to_pylist() for column in records.columns)
    return zip(*([_shortened(text or "") for text in column] for column in columns), strict=True)


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_CELL_CHARACTERS else text[: _MAX_CELL_CHARACTERS - 3] + "..."
