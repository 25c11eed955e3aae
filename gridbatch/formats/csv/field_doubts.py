"""Signs that a field which stays text was meant as dates or numbers, or has nulls in it.

Only all of the values show that, so each task notes what it saw, and the notes are judged together.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.formats.csv.dialects import DIALECT_ADVICE, DUMP_NULL
from gridbatch.formats.csv.doubts import Doubts
from gridbatch.formats.text.blocks import Block
from gridbatch.formats.text_types.dates import formats_in_figures, from_format
from gridbatch.formats.text_types.spelling import Spelling, all_of, bytes_of, matching, text_array
from gridbatch.model.units import KIB

Notes = dict[str, list[Any]]
"""By field: the place of the first sign, the cell, and for dates the formats that still fit."""
PlaceOfRow = Callable[[int], str]

_EXPORTED_NULLS = ("NULL", "#N/A", "<NA>")
"""Unlike `NA` or `None`, these are nobody's name or code."""
_START_BYTES = 64 * KIB
_SPACE = "[ \u00a0\u202f]"
_FIGURES = rf"(0|[1-9]\d{{0,14}})(({_SPACE}|[.,])\d{{3}})*([.,]\d+)?"
_AMOUNT = rf"-?{_FIGURES}|\({_FIGURES}\)|{_FIGURES}-"
_AMOUNT_THAT_NEEDS_OPTION = rf"[-)]$|{_SPACE}\d{{3}}[.,]|[\x{{a0}}\x{{202f}}]"
"""Digits in groups with plain spaces and no fraction may be a telephone number."""


def null_words_in(block: Block) -> list[str]:
    """Searching for a backslash is nearly free. Words are sought only at the start of a file."""
    words = [DUMP_NULL] if b"\\" in block.data else []
    start = block.data[: max(0, _START_BYTES - block.offset)]
    return words + [word for word in _EXPORTED_NULLS if word.encode() in start]


def note_nulls(
    notes: Notes, columns: Mapping[str, pa.Array], words: Sequence[str], place_of: PlaceOfRow
) -> None:
    for name, cells in columns.items():
        if name not in notes and cells.type == pa.string():
            characters = bytes_of(cells)
            if any(word[:1].encode() in characters for word in words):
                rows = pc.indices_nonzero(pc.is_in(cells, text_array(words)))
                if len(rows):
                    row = rows[0].as_py()
                    notes[name] = [place_of(row), cells[row].as_py()]


def warn_of_nulls(doubts: Doubts, notes: Notes, text_fields: Iterable[str]) -> None:
    for name in text_fields:
        if name in notes and doubts.is_open("nulls"):
            place, word = notes[name]
            doubts.warn(
                "nulls",
                place,
                f"field {name!r} holds {word}, which was read as text. If it means null, give"
                f" nulls={word!r}; if not, nulls=''."
                + (f" {DIALECT_ADVICE}" if word == DUMP_NULL else ""),
            )


def note_dates(
    notes: Notes, name: str, cells: pa.Array, spelling: Spelling, place_of: PlaceOfRow
) -> None:
    """Call it for the batches that show a field to be text. An empty note means no dates."""
    if notes.get(name) == []:
        return
    first = (cells[0].as_py() or "").strip()
    if first and first not in spelling.null_words and not formats_in_figures(first):
        notes[name] = []
        return
    values = spelling.values(cells)
    distinct = pc.unique(values).drop_null()
    if len(distinct):
        first = distinct[0].as_py()
        formats = notes[name][2] if name in notes else formats_in_figures(first)
        formats = [each for each in formats if not from_format(distinct, each).null_count]
        if formats and name not in notes:
            notes[name] = [place_of(pc.indices_nonzero(values.is_valid())[0].as_py()), first]
        notes[name] = [*notes[name][:2], formats] if formats else []


def warn_of_dates(doubts: Doubts, name: str, notes: Sequence[list[Any]]) -> None:
    """Take the notes of the tasks that saw values of the field."""
    if not notes or not all(notes):
        return
    place, cell, formats = notes[0]
    fitting = [each for each in formats if all(each in note[2] for note in notes)]
    if fitting:
        choices = " or ".join(f"date_format={each!r}" for each in fitting)
        doubts.warn(
            f"date_format for {name}",
            place,
            f"field {name!r} holds dates such as {cell!r}, which were read as text and sort as"
            f" text. To read them as dates, give {choices}; to keep the text, make it a string"
            " with types=.",
        )


def note_amounts(
    notes: Notes, name: str, cells: pa.Array, spelling: Spelling, place_of: PlaceOfRow
) -> None:
    """Like `note_dates`, for numbers with spaces in them or negative as in a ledger."""
    if notes.get(name) == []:
        return
    first = (cells[0].as_py() or "").strip()
    is_other = first and first not in spelling.null_words and not re.fullmatch(_AMOUNT, first[:99])
    if is_other or not all_of(matching(values := spelling.values(cells), _AMOUNT)):
        notes[name] = []
    elif name not in notes:
        rows = pc.indices_nonzero(pc.match_substring_regex(values, _AMOUNT_THAT_NEEDS_OPTION))
        row = rows[0].as_py() if len(rows) else None
        notes[name] = [] if row is None else [place_of(row), values[row].as_py()]


def warn_of_amounts(doubts: Doubts, name: str, notes: Sequence[list[Any]]) -> None:
    if notes and all(notes):
        place, cell = notes[0]
        advice = "thousands=' '" if re.search(_SPACE, cell) else "it a numeric type with types="
        doubts.warn(
            f"types for {name}",
            place,
            f"field {name!r} was read as text, since it holds numbers such as {cell!r}. To read"
            f" them as numbers, give {advice}; to keep the text, make it a string with types=.",
        )
