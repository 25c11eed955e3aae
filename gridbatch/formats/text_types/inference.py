"""The type that a column of text can take without any value changing.

Each value has a form that depends on nothing but itself, and a column's type depends only on the
set of forms in it. So the type is the same however the input is cut up.
"""

import enum
import functools
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_arrow, as_numbers, value_offsets
from gridbatch.formats.text_types.dates import looks_like_date
from gridbatch.formats.text_types.spelling import (
    EXPONENT,
    Spelling,
    all_of,
    are_digits,
    bytes_of,
    matching,
    text_array,
)

MAX_EXACT_INTEGER = 2**53
NON_FINITE = r"nan|-?(inf|Inf|Infinity)"
_SAFE_DIGITS = 15
_TRIAL_VALUES = 16
_INTEGER = r"0|-?[1-9]\d*"
_NUMBER = rf"-?((0|[1-9]\d*)(\.\d*)?|\.\d+){EXPONENT}|{NON_FINITE}"
_CODE_WITH_E = r"\d\d+[eE]\d+"
"""Like `41E207`: programs write a point, a sign or a single digit before an exponent."""
_NANOSECOND_YEARS = range(1678, 2262)


class Form(enum.Flag):
    INTEGER = enum.auto()
    LONG_INTEGER = enum.auto()
    """Too long for a float to hold."""
    FLOAT = enum.auto()
    NON_FINITE = enum.auto()
    POINT = enum.auto()
    """Shows that the decimal mark is a point."""
    COMMA = enum.auto()
    NEEDS_POINT = enum.auto()
    """Can be read only if another value shows that the decimal mark is a point."""
    NEEDS_COMMA = enum.auto()
    BOOLEAN = enum.auto()
    DATE = enum.auto()
    NAIVE_TIME = enum.auto()
    ZONED_TIME = enum.auto()
    NANOSECONDS = enum.auto()
    DISTANT = enum.auto()
    """Out of the range of a timestamp in nanoseconds."""
    TEXT = enum.auto()


_POINTS = Form.POINT | Form.NEEDS_POINT
_COMMAS = Form.COMMA | Form.NEEDS_COMMA
_FLOATS = Form.INTEGER | Form.FLOAT | Form.NON_FINITE
_COMPATIBLE = (
    Form.INTEGER | Form.LONG_INTEGER,
    _FLOATS | _POINTS,
    _FLOATS | _COMMAS,
    Form.BOOLEAN,
    Form.DATE | Form.NAIVE_TIME | Form.NANOSECONDS,
    Form.DATE | Form.NAIVE_TIME | Form.DISTANT,
    Form.ZONED_TIME | Form.NANOSECONDS,
    Form.ZONED_TIME | Form.DISTANT,
)


@functools.cache
def is_text_for_good(forms: Form) -> bool:
    """No later value can make the column anything but text."""
    return not any(forms in family for family in _COMPATIBLE)


def type_for(forms: Form) -> pa.DataType:
    is_unproved = forms & (_POINTS | _COMMAS) in (Form.NEEDS_POINT, Form.NEEDS_COMMA)
    if forms in Form.NON_FINITE or is_unproved or is_text_for_good(forms):
        return pa.string()
    if forms in Form.INTEGER | Form.LONG_INTEGER:
        return pa.int64()
    if forms & _FLOATS:
        return pa.float64()
    if forms == Form.BOOLEAN:
        return pa.bool_()
    if forms in Form.DATE | Form.DISTANT:
        return pa.date32()
    return _timestamp_type(forms)


def _timestamp_type(forms: Form) -> pa.DataType:
    unit = "ns" if Form.NANOSECONDS in forms else "us"
    return pa.timestamp(unit, "UTC" if Form.ZONED_TIME in forms else None)


def forms_of(cells: pa.Array, spelling: Spelling) -> Form:
    cells = cells.drop_null()
    # A cast that fails is slow, and most text shows itself at once.
    if len(cells) and _is_word(cells[0].as_py().strip(" "), spelling):
        return Form.TEXT
    if len(cells) > _TRIAL_VALUES and is_text_for_good(forms_of(cells[:_TRIAL_VALUES], spelling)):
        return Form.TEXT
    if spelling.date_format is None and are_counts(cells, _SAFE_DIGITS):
        return Form.INTEGER
    values = spelling.values(cells).drop_null()
    if not len(values):
        return Form(0)
    if spelling.date_format or looks_like_date(values[0].as_py()):
        values = spelling.iso_times(values)
    first = values[0].as_py()
    try:
        if first.lower() in ("true", "false"):
            is_boolean = pc.is_in(pc.ascii_lower(values), text_array(["true", "false"]))
            return Form.BOOLEAN if all_of(is_boolean) else Form.TEXT
        if looks_like_date(first):
            return _time_forms(values)
        return _number_forms(values, spelling)
    except pa.ArrowInvalid:
        return Form.TEXT


def _is_word(cell: str, spelling: Spelling) -> bool:
    return (
        cell[:1].isalpha()
        and cell not in spelling.null_words
        and cell.lower() not in ("true", "false", "nan", "inf", "infinity")
        and not (spelling.date_format or looks_like_date(cell))
    )


def are_counts(cells: pa.Array, most_digits: float = math.inf) -> bool:
    """The commonest numbers, told without a pattern: digits with no zero in front."""
    if not len(cells) or cells.null_count or not all_of(pc.ascii_is_decimal(cells)):
        return False
    offsets = value_offsets(cells)
    lengths = np.diff(offsets)
    first_digits = np.frombuffer(cells.buffers()[2], np.uint8)[offsets[:-1]]
    has_leading_zero = (first_digits == ord("0")) & (lengths > 1)
    return bool(lengths.max() <= most_digits and not has_leading_zero.any())


def are_short_figures(plain: pa.Array, characters: bytes) -> bool:
    """Any of these that Arrow can parse as a float is a number that a float holds."""
    longest = np.diff(value_offsets(plain)).max()
    return bool(longest <= _SAFE_DIGITS) and not characters.translate(None, b"0123456789.-")


def _are_short_decimals(plain: pa.Array, characters: bytes) -> bool:
    """Like `are_counts` for fractions, where Arrow's parser is much quicker than a pattern."""
    if not are_short_figures(plain, characters):
        return False
    offsets = value_offsets(plain) - value_offsets(plain)[0]
    plain.cast(pa.float64())  # It refuses the likes of `1.2.3`, which are text.
    codes = np.frombuffer(characters, np.uint8)
    firsts = offsets[:-1] + (codes[offsets[:-1]] == ord("-"))
    after_zeros = firsts[(codes[firsts] == ord("0")) & (firsts + 1 < offsets[1:])] + 1
    return not are_digits(codes[after_zeros]).any()


def _time_forms(values: pa.Array) -> Form:
    is_zoned = re.search("[-+Z]", values[0].as_py()[10:]) is not None
    longest = pc.max(pc.binary_length(values)).as_py()
    if longest == len("2000-01-01"):
        forms, times = Form.DATE, values.cast(pa.date32())
    else:
        forms = Form.ZONED_TIME if is_zoned else Form.NAIVE_TIME
        may_be_fine = longest > len("2000-01-01 00:00:00.000000")
        if may_be_fine and pc.match_substring_regex(values, r"\.\d{7}").true_count:
            forms |= Form.NANOSECONDS
        times = values.cast(_timestamp_type(forms))
    years = [pc.year(extreme).as_py() for extreme in pc.min_max(times).values()]
    if years[0] < 1 or years[1] > 9999:
        return Form.TEXT  # Python's dates cannot hold it.
    return forms if all(year in _NANOSECOND_YEARS for year in years) else forms | Form.DISTANT


def _number_forms(values: pa.Array, spelling: Spelling) -> Form:
    plain = spelling.plain_numbers(values)
    characters = bytes_of(plain)
    if b"." not in characters and (are_counts(plain) or all_of(matching(plain, _INTEGER))):
        return _integer_forms(plain) | _mark_forms(values, spelling)
    if _are_short_decimals(plain, characters):
        return Form.FLOAT | _mark_forms(values, spelling)
    if not all_of(matching(plain, _NUMBER)):
        return Form.TEXT
    forms = _mark_forms(values, spelling)
    if b"n" in characters:
        forms |= Form.NON_FINITE
        plain = plain.filter(pc.invert(matching(plain, NON_FINITE)))
    if len(plain):
        forms |= Form.FLOAT
    # Only a long value or a long exponent can be more than a float holds.
    is_risky = as_arrow(as_numbers(pc.binary_length(plain)) > _SAFE_DIGITS)
    if b"e" in characters or b"E" in characters:
        if matching(plain, _CODE_WITH_E).true_count:
            return Form.TEXT
        is_risky = pc.or_(is_risky, pc.match_substring_regex(plain, r"[eE][-+]?\d{3}"))
    if is_risky.true_count:
        risky = plain.filter(is_risky)
        is_integer = matching(risky, _INTEGER)
        if is_integer.true_count:
            forms |= _integer_forms(risky.filter(is_integer))
        if not all_of(survive_as_floats(risky)):
            return Form.TEXT
    return forms


def _integer_forms(plain: pa.Array) -> Form:
    return Form.LONG_INTEGER if exceeds_floats(plain.cast(pa.int64())) else Form.INTEGER


def exceeds_floats(numbers: pa.Array, limit: int = MAX_EXACT_INTEGER) -> bool:
    return any(abs(extreme.as_py() or 0) > limit for extreme in pc.min_max(numbers).values())


def _mark_forms(values: pa.Array, spelling: Spelling) -> Form:
    """What the values show, or need shown, about the decimal mark."""
    forms = Form(0)
    if spelling.decimal:
        return forms
    values = spelling.ungrouped(values)
    in_doubt = spelling.in_doubt(values)
    if in_doubt is not None and in_doubt.true_count:
        doubted = bytes_of(values.filter(in_doubt))
        if b"." in doubted or not spelling.has_semicolons:
            forms |= Form.NEEDS_POINT
        if b"," in doubted and spelling.has_semicolons:
            forms |= Form.NEEDS_COMMA
        values = values.filter(pc.invert(in_doubt))
    if spelling.has_semicolons and b"," in bytes_of(values):
        has_comma = spelling.has_decimal_comma(values)
        if has_comma.true_count:
            forms |= Form.COMMA
            values = values.filter(pc.invert(has_comma))
    return forms | Form.POINT if b"." in bytes_of(values) else forms


def survive_as_floats(numbers: pa.Array) -> pa.Array:
    """Which plain numbers have the same significant digits after a trip through float64."""
    printed = numbers.cast(pa.float64()).cast(pa.string())
    is_same = pc.equal(numbers, printed)
    if all_of(is_same):
        return is_same
    differs = pc.invert(is_same).fill_null(False)
    given, kept = (_significant_digits(texts.filter(differs)) for texts in (numbers, printed))
    return pc.replace_with_mask(is_same, differs, pc.equal(given, kept))


def _significant_digits(numbers: pa.Array) -> pa.Array:
    return pc.ascii_trim(pc.replace_substring_regex(numbers, r"[eE].*|[-+.]", ""), "0")
