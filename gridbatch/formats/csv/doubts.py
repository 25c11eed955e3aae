"""Warnings that a CSV file was meant another way, and the signs of that in its rows.

Every block is looked at, so each look starts with a test that a clean one fails at almost no cost.
"""

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np

from gridbatch.formats.csv.dialects import DIALECT_ADVICE, padded_cell_pattern
from gridbatch.formats.csv.footers import find_footer, has_text
from gridbatch.formats.csv.quotes import Quoting
from gridbatch.formats.csv.sample import VALUE_LOOKS, look_of
from gridbatch.formats.options import Options
from gridbatch.formats.text.blocks import Block, line_ends
from gridbatch.model.units import KIB
from gridbatch.model.warnings import InputWarning, warn

_MAX_SUSPECTS = 20
"""After so many that turn out harmless, a file is trusted."""
_MANY_QUOTES = 400


def _count_lines(data: bytes) -> int:
    """In steps that stay in the processor's cache, which is several times as fast."""
    codes, line_end = np.frombuffer(data, np.uint8)[:-1], ord("\n" if b"\n" in data else "\r")
    steps = (codes[start : start + 128 * KIB] for start in range(0, len(codes), 128 * KIB))
    return 1 + sum(int(np.count_nonzero(step == line_end)) for step in steps)


class Doubts:
    """The warnings about one input. Each names an option, and giving that option settles it."""

    def __init__(self, options: Options, input_name: str) -> None:
        self._closed = set(options.given)
        self._input_name = input_name

    def is_open(self, option: str) -> bool:
        return option not in self._closed

    def warn(self, option: str, place: str, message: str) -> None:
        self._closed.add(option)
        warn(InputWarning(f"{place}: {message}"), cause=f"{option} of {self._input_name}")


class RowDoubts:
    """Looks at the blocks of one piece, whichever of its fields are read."""

    def __init__(self, doubts: Doubts, options: Options, quoting: Quoting, width: int) -> None:
        self._doubts, self._options, self._quoting, self._width = doubts, options, quoting, width
        self._trusts_quotes = width == 1
        self._num_multiline_records = 0
        self._last_block: Block | None = None

    def look_at(self, block: Block, num_records: int) -> None:
        """Take a block whose quotes are sound."""
        is_open, quoting = self._doubts.is_open, self._quoting
        if has_text(block):
            self._last_block = block
        if is_open("dialect") and quoting.escape == b"\\" and quoting.escape in block.data:
            self._look_for_lost_backslash(block)
        if is_open("quote") and not self._trusts_quotes and quoting.quote in block.data:
            self._look_for_merged_rows(block, num_records)

    def look_for_padded_quotes(self, block: Block) -> None:
        """Take a block whose quotes do not simply pair up."""
        quoting = self._quoting
        if not self._doubts.is_open("trim") or b" " + quoting.quote not in block.data:
            return
        found = islice(re.finditer(padded_cell_pattern(quoting), block.data), _MAX_SUSPECTS)
        starts = np.array([match.start() for match in found], np.intp)
        starts = starts[~quoting.are_quoted(quoting.masked(block.data), starts)]
        if len(starts):
            self._doubts.warn(
                "trim",
                block.place(int(starts[0])),
                "a cell has a space before its opening quote, so its quotes are part of the text."
                " To remove both, give trim=True; to keep them, trim=False.",
            )

    def look_at_end_of_file(self) -> None:
        block = self._last_block
        if block is None or not self._doubts.is_open("skip_footer"):
            return
        start = find_footer(block, self._quoting, self._width, self._options.pad_short_rows)
        if start is not None:
            self._doubts.warn(
                "skip_footer",
                block.place(start),
                "the last row was read as a record, but it looks like a total. To leave it out,"
                " give skip_footer=1; to keep it, skip_footer=0.",
            )

    def _look_for_lost_backslash(self, block: Block) -> None:
        if found := re.search(rb"\\[A-Za-z\xc3-\xe1]", self._quoting.masked(block.data)):
            self._doubts.warn(
                "dialect",
                block.place(found.start()),
                f"escape= drops the backslash before a letter. {DIALECT_ADVICE} To keep this"
                " reading, give dialect='standard'.",
            )

    def _look_for_merged_rows(self, block: Block, num_records: int) -> None:
        data = block.data
        if _count_lines(data) <= num_records:
            # A writer that quotes so many cells properly leaves no stray quotes.
            if data.count(self._quoting.quote, 0, 64 * KIB) >= _MANY_QUOTES:
                self._trusts_quotes = True
            return
        # A start of the block is often enough to come to trust a file with many such records.
        for size in dict.fromkeys((len(data) // 64, len(data))):
            ends = line_ends(data[:size])
            is_inside = self._quoting.are_quoted(self._quoting.masked(data[:size]), ends)
            edges = np.flatnonzero(np.diff(is_inside, prepend=False))
            bounds = np.concatenate(([0], ends, [len(data)]))
            if size == len(data) and len(edges) % 2:
                edges = np.append(edges, len(ends))  # The last line has no end.
            spans = list(zip(edges[: 2 * _MAX_SUSPECTS : 2], edges[1::2], strict=False))
            for first, last in spans:
                lines = data[bounds[first] : bounds[last + 1]].splitlines()
                if self._are_rows(lines):
                    self._doubts.warn(
                        "quote",
                        block.place(int(bounds[first])),
                        f"a quote joins {len(lines)} lines into one record, though each looks like"
                        " a row. If quotes are plain text in this file, give quote=''; if not,"
                        f" quote={self._options.quote!r}.",
                    )
                    return
            if len(spans) == _MAX_SUSPECTS:
                break
        self._num_multiline_records += len(spans)
        self._trusts_quotes = self._num_multiline_records >= _MAX_SUSPECTS

    def _are_rows(self, lines: Sequence[bytes]) -> bool:
        """Each line has a row's cells, with numbers where the first has them, and is not prose."""
        mark, quote = self._quoting.delimiter.decode(), self._options.quote
        first, *others = (line.decode().split(mark) for line in lines if line)
        if not others or any(len(cells) != self._width for cells in (first, *others)):
            return False
        for position, cell in enumerate(first):
            look = look_of(cell.strip(quote))
            under = [cells[position].strip(quote) for cells in others]
            if look in VALUE_LOOKS and not {look, None} & set(map(look_of, under)):
                return False
            if position and not cell.startswith(" ") and all(text[:1] == " " for text in under):
                return False
        return True
