"""How a column spells nulls, numbers and dates, and rewriting those in the form Arrow parses."""

import re
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Flags, Numbers, value_offsets
from gridbatch.formats.options import Options
from gridbatch.formats.text_types.dates import as_iso, from_format, with_iso_zones
from gridbatch.model.values import value

NULL_WORDS = (
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NULL",
    "Null",
    "null",
    "None",
    "NaN",
    "NaT",
    r"\N",
)
EXPONENT = r"([eE][-+]?\d+)?"
INTEGER = r"[-+]?\d+"
_NOT_A_NUMBER = "?"
_MINUS_SIGN = "\u2212"
_GROUP_MARKS = {" ": "[ \u00a0\u202f]", "'": "['\u2019]"}


def matching(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def all_of(mask: pa.Array) -> bool:
    return mask.false_count == 0


def bytes_of(texts: pa.Array) -> bytes:
    """All the values of a string or binary array, end to end."""
    if not len(texts):
        return b""
    offsets = value_offsets(texts)
    return bytes(texts.buffers()[2][int(offsets[0]) : int(offsets[-1])])


def text_array(words: Sequence[str]) -> pa.Array:
    """`pa.array` would import pandas, where it is installed, into each process that reads CSV."""
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    data = pa.py_buffer(b"".join(encoded))
    return pa.StringArray.from_buffers(len(words), pa.py_buffer(offsets), data)


def nulled(texts: pa.Array, words: Sequence[str]) -> pa.Array:
    is_word = pc.is_in(texts, text_array(words))
    return pc.if_else(is_word, None, texts) if is_word.true_count else texts


def are_digits(codes: Numbers) -> Flags:
    return (codes >= ord("0")) & (codes <= ord("9"))


def _are_bare_figures(cells: pa.Array) -> bool:
    """Each begins like a number and has no padding, so none is a null word. Nothing is parsed."""
    cells = cells.drop_null()
    if not len(cells):
        return True
    offsets = value_offsets(cells)
    if not np.diff(offsets).all():
        return False
    codes = np.frombuffer(cells.buffers()[2], np.uint8)
    firsts, lasts = codes[offsets[:-1]], codes[offsets[1:] - 1]
    return bool(((are_digits(firsts) | (firsts == ord("-"))) & (lasts != ord(" "))).all())


def grouped(mark: str) -> str:
    """A pattern for an integer with thousands marks, in threes or as in India."""
    return rf"[-+]?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}"


@value
class Spelling:
    null_words: Sequence[str] = NULL_WORDS
    decimal: str | None = None
    """None where the user named neither mark, so the values themselves must show them."""
    thousands: str = ""
    date_format: str | None = None
    has_semicolons: bool = False
    """Cells are split by semicolons, as where the decimal mark is a comma."""

    @classmethod
    def of(cls, options: Options, field: str, has_semicolons: bool = False) -> Self:
        decimal, thousands = options.decimal, options.thousands
        if decimal and thousands is None:
            thousands = "." if decimal == "," else ","
        elif thousands in (",", "."):
            decimal = "." if thousands == "," else ","
        formats = options.date_format
        return cls(
            NULL_WORDS if options.nulls is None else (),
            decimal,
            thousands or "",
            formats.get(field) if isinstance(formats, Mapping) else formats,
            has_semicolons,
        )

    @classmethod
    def for_json(cls, options: Options, field: str) -> Self:
        return cls((), ".", "", cls.of(options, field).date_format)

    def values(self, cells: pa.Array) -> pa.Array:
        """Cells as a column that is not text sees them: unpadded, and with null words as nulls."""
        if _are_bare_figures(cells):
            return cells
        characters = bytes_of(cells)
        if b" " in characters:
            cells = pc.ascii_trim(cells, " ")
        if _MINUS_SIGN.encode() in characters:
            cells = pc.replace_substring_regex(cells, f"^{_MINUS_SIGN}", "-")
        return nulled(cells, ["", *self.null_words])

    def ungrouped(self, texts: pa.Array) -> pa.Array:
        """Remove the thousands mark that the user named, wherever it is properly placed."""
        if not self.thousands:
            return texts
        mark = _GROUP_MARKS.get(self.thousands, re.escape(self.thousands))
        is_grouped = matching(texts, rf"{grouped(mark)}([{self.decimal or '.,'}]\d*)?")
        return pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)

    def plain_numbers(self, texts: pa.Array) -> pa.Array:
        """Rewrite numbers with a decimal point and no thousands marks."""
        texts = self.ungrouped(texts)
        if self.decimal == ",":
            return pc.replace_substring(pc.replace_substring(texts, ".", _NOT_A_NUMBER), ",", ".")
        if self.decimal or b"," not in bytes_of(texts):
            return texts
        has_thousands = matching(
            texts, grouped(",") + (r"\.\d+" if self.has_semicolons else r"(\.\d+)?")
        )
        texts = pc.if_else(has_thousands, pc.replace_substring(texts, ",", ""), texts)
        if not self.has_semicolons:
            return texts
        with_point = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
        return pc.if_else(self.has_decimal_comma(texts), with_point, texts)

    def has_decimal_comma(self, texts: pa.Array) -> pa.Array:
        return matching(texts, rf"({grouped('[.]')}|{INTEGER}),\d+{EXPONENT}")

    def in_doubt(self, texts: pa.Array) -> pa.Array | None:
        """Which values, like `1,234`, have a mark that could be either kind. None if none can."""
        if self.decimal:
            return None
        if self.has_semicolons:
            return matching(texts, r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
        return matching(texts, grouped(",")) if b"," in bytes_of(texts) else None

    def iso_times(self, texts: pa.Array) -> pa.Array:
        """Rewrite as ISO 8601 the values in `date_format`, or without one the unambiguous."""
        if self.date_format is None:
            return with_iso_zones(as_iso(texts))
        return with_iso_zones(pc.coalesce(from_format(texts, self.date_format), texts))
