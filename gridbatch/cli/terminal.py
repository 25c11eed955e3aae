"""Printing for people and for scripts. Users' text stays text: no markup, no escape sequences."""

import codecs
import contextlib
import dataclasses
import io
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from gridbatch.client.showing.printing import GAP, printable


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
        say(f"{name:{width}}{GAP}{value}")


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
