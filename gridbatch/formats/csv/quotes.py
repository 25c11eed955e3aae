"""Where a CSV's quoted cells lie, found without parsing it.

Only a run of an odd number of quotes changes the parser's state. At the start of a cell it toggles
the state; anywhere else it leaves the parser outside, having closed a cell or been plain text
(`5" pipe`). So the state at any offset follows from the runs since the last one of the second kind.
"""

import re
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from gridbatch.formats.options import Options
from gridbatch.model.units import KIB, MIB
from gridbatch.model.values import value

Offsets = NDArray[np.intp]
Mask = NDArray[np.bool_]


class ByteRange(Protocol):
    """Bytes in memory, or a file that is read as it is sliced."""

    def __getitem__(self, part: slice, /) -> bytes: ...


@value
class _Runs:
    starts: Offsets
    ends: Offsets
    is_odd: Mask
    begins_cell: Mask

    def inside_after(self) -> Mask:
        toggles = np.cumsum(self.is_odd & self.begins_cell)
        at_last_reset = np.maximum.accumulate(np.where(self.is_odd & ~self.begins_cell, toggles, 0))
        return np.not_equal((toggles - at_last_reset) % 2, 0)


@value
class Quoting:
    delimiter: bytes
    quote: bytes
    escape: bytes = b""
    comment: bytes = b""
    escapes_only_in_quotes: bool = False

    @classmethod
    def of(cls, delimiter: str, options: Options) -> Self:
        marks = (delimiter, options.quote, options.escape, options.comment)
        mark, quote, escape, comment = map(str.encode, marks)
        return cls(mark, quote, escape, comment, options.dialect == "spark")

    @property
    def can_start_anywhere(self) -> bool:
        """Escapes and comments can be told only by reading from the start of a record."""
        return not (self.escape or self.comment)

    @property
    def inside_pattern(self) -> bytes:
        """What lies between a cell's quotes. Like the next one, it needs `re.DOTALL`."""
        quote, escape = re.escape(self.quote), re.escape(self.escape)
        escaped = escape + b".?|" if escape else b""
        return b"(?:%b[^%b%b]++|%b)*+" % (escaped, quote, escape, quote * 2)

    @property
    def bare_pattern(self) -> bytes:
        """A cell without quotes, or what follows the closing one."""
        escape = b"" if self.escapes_only_in_quotes else re.escape(self.escape)
        escaped = escape + b".?|" if escape else b""
        return b"(?:%b[^%b\r\n%b]++)*+" % (escaped, re.escape(self.delimiter), escape)

    @property
    def quoted_pattern(self) -> bytes:
        """A quoted cell, which runs to the end if it is never closed."""
        quote = re.escape(self.quote)
        return quote + self.inside_pattern + quote + b"?" if quote else b"(?!)"

    def masked(self, data: bytes) -> bytes:
        """Blank out comments and escaped marks, keeping every offset. Those below expect it."""
        data = self.replace_comments(data, lambda comment: bytes(len(comment)))
        if self.escape and self.escape in data:
            breaks = () if self.escapes_only_in_quotes else (self.delimiter, b"\n", b"\r")
            for mark in filter(None, (self.escape, self.quote, *breaks)):
                data = data.replace(self.escape + mark, b"\0\0")
        return data

    def replace_comments(self, data: bytes, replacement: Callable[[bytes], bytes]) -> bytes:
        """A line inside a quoted cell is no comment, and a quote in a comment opens no cell."""
        if not self.comment or self.comment not in data:
            return data
        comment = re.escape(self.comment)
        cell = b"(?:%b)?+%b" % (self.quoted_pattern, self.bare_pattern)
        record = b"(?!%b)%b(?:%b%b)*+[\r\n]" % (comment, cell, re.escape(self.delimiter), cell)
        next_comment = re.compile(b"(?:%b)*+(%b[^\r\n]*)" % (record, comment), re.DOTALL)
        parts, done = [], 0
        while found := next_comment.match(data, done):
            parts += [data[done : found.start(1)], replacement(found[1])]
            done = found.end()
        return b"".join([*parts, data[done:]])

    def opening_quote(self, data: ByteRange, floor: int, end: int) -> int | None:
        """Where the quoted cell that is open at `end` began. A record starts at `floor`."""
        last_toggle, num_toggles, window_bytes = None, 0, 4 * KIB
        while self.quote and end > floor:
            start = max(floor, end - window_bytes)
            window = data[start:end]
            window_bytes = min(2 * window_bytes, MIB)
            if self.quote in window:
                if start > floor:
                    # A run at the window's edge may begin further back: leave it to the next.
                    window = window.lstrip(self.quote)
                    if not window:
                        window_bytes = 2 * (end - start)
                        continue
                    start = end - len(window)
                runs = self._runs(window)
                odd_starts, toggles = runs.starts[runs.is_odd], runs.begins_cell[runs.is_odd]
                if last_toggle is None and len(odd_starts):
                    last_toggle = start + int(odd_starts[-1])
                if not toggles.all():
                    num_toggles += int(np.argmin(toggles[::-1]))
                    break
                num_toggles += len(toggles)
            end = start
        return last_toggle if num_toggles % 2 else None

    def are_quoted(self, data: bytes, offsets: Offsets) -> Mask:
        """Which offsets lie inside a quoted cell. `data` starts with a record."""
        if not self.quote or self.quote not in data:
            return np.zeros(len(offsets), bool)
        runs = self._runs(data)
        states = np.concatenate(([False], runs.inside_after()))
        return states[np.searchsorted(runs.ends, offsets, side="right")]

    def badly_closed(self, data: bytes) -> Offsets:
        """Where the quoted cells begin that never close, or go on after their closing quote."""
        if self.pair_up(data):
            return np.empty(0, np.intp)
        runs = self._runs(data)
        after = runs.inside_after()
        before = np.concatenate(([False], after[:-1]))
        opens = ~before & runs.begins_cell
        openers = np.maximum.accumulate(np.where(opens, runs.starts, 0))
        is_fault = (before | opens) & ~after & ~self._are_breaks(data, runs.ends)
        is_fault[-1] |= after[-1]
        return openers[is_fault]

    def pair_up(self, data: bytes) -> bool:
        """The usual case, at a third of the cost: quotes open and close cells in turn."""
        if not self.quote or self.quote not in data:
            return True
        quotes = self._quote_offsets(data)
        return len(quotes) % 2 == 0 and bool(
            self._are_breaks(data, quotes[::2] - 1, self.quote).all()
            and self._are_breaks(data, quotes[1::2] + 1, self.quote).all()
        )

    def _quote_offsets(self, data: bytes) -> Offsets:
        return np.flatnonzero(np.frombuffer(data, np.uint8) == self.quote[0])

    def _are_breaks(self, data: bytes, offsets: Offsets, also: bytes = b"") -> Mask:
        """Which of the ascending offsets hold a delimiter or a line end, or lie outside."""
        is_break = np.zeros(256, bool)
        is_break[list(self.delimiter + b"\r\n" + also)] = True
        found: NDArray[Any] = is_break.take(
            np.frombuffer(data, np.uint8).take(offsets, mode="clip")
        )
        if len(offsets):
            found[0] |= offsets[0] < 0
            found[-1] |= offsets[-1] >= len(data)
        return found

    def _runs(self, data: bytes) -> _Runs:
        quotes = self._quote_offsets(data)
        starts = quotes[np.diff(quotes, prepend=-2) != 1]
        ends = quotes[np.diff(quotes, append=-2) != 1] + 1
        return _Runs(starts, ends, (ends - starts) % 2 == 1, self._are_breaks(data, starts - 1))


NO_QUOTING = Quoting(b"", b"")
