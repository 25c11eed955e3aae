"""Printing for people and for scripts. Users' text stays text: no markup, no escape sequences."""

import codecs
import contextlib
import dataclasses
import io
import json
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO

# Control characters, line separators, marks that reorder text, and undecodable bytes of file names.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_GAP = "  "


def printable(text: str, *, keep: str = "") -> str:
    """Spell out, as `\\x1b` or `\\n`, whatever a terminal would act on."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def remark(text: str) -> None:
    """Tell the user something that is no part of the command's output."""
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=dataclasses.asdict))


def print_facts(facts: Mapping[str, str]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        say(f"{name:{width}}{_GAP}{value}")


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
        used += width + len(_GAP)
        align = str.rjust if column[0] in numbers else str.ljust
        aligned = [align(cell, width + len(cell) - cell_len(cell)) for cell in cells]
        blocks[-1].append([aligned[0], "-" * width, *aligned[1:]])
    lines = ([_GAP.join(row).rstrip() for row in zip(*block, strict=True)] for block in blocks)
    print("\n\n".join(map("\n".join, lines)))


@contextlib.contextmanager
def escaping_on_a_terminal() -> Iterator[None]:
    """Records that go to a file or a pipe stay exact. Those that go to a terminal cannot."""
    stdout = sys.stdout
    escaped = io.TextIOWrapper(_Escaping(stdout), "utf-8") if stdout.isatty() else stdout  # type: ignore[type-var]
    with contextlib.redirect_stdout(escaped):
        yield


class _Escaping(io.BufferedIOBase):
    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        content = bytes(data)
        self._terminal.write(printable(self._decoder.decode(content), keep="\n\t"))
        return len(content)
