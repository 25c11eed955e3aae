"""Dates that can be read in only one way, rewritten as ISO 8601.

Those are the ones with the year first or with the month's English name. In `01/02/2024` the order
is for the user to state, even where another value settles it: the next file may have no such value.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import value_offsets

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    spelling: f"{number:02}"
    for number, name in enumerate(_MONTHS, 1)
    for spelling in (name, name[:3], str(number), f"{number:02}")
} | {"sept": "09"}
_YEAR, _DAY, _TIME = r"(?P<year>\d{4})", r"(?P<day>\d\d?)", r"(?P<time>(?:[ T]\d.*)?)"
_NAME = r"(?P<month>[A-Za-z]{3,9})\.?"
_ISO = r"\d{4}-\d\d-\d\d"
_OTHER_SPELLINGS = (
    rf"^{_YEAR}/(?P<month>\d\d?)/{_DAY}{_TIME}$",
    rf"^{_DAY}[- ]{_NAME}[- ]{_YEAR}{_TIME}$",
    rf"^{_NAME} {_DAY},? {_YEAR}{_TIME}$",
)


def looks_like_date(text: str) -> bool:
    return any(re.match(pattern, text) for pattern in (_ISO, *_OTHER_SPELLINGS))


def as_iso(texts: pa.Array) -> pa.Array:
    """Values that are not dates stay as they are."""
    for pattern in _OTHER_SPELLINGS:
        if _all_begin_as_iso(texts):
            break
        parts = pc.extract_regex(texts, pattern)
        if parts.null_count < len(parts):
            texts = pc.coalesce(_from_parts(parts), texts)
    return texts


def _all_begin_as_iso(texts: pa.Array) -> bool:
    """No other spelling has a hyphen in the fifth place."""
    texts = texts.drop_null()
    if not len(texts):
        return True
    offsets = value_offsets(texts)
    if np.diff(offsets).min() < len("2000-"):
        return False
    return bool((np.frombuffer(texts.buffers()[2], np.uint8)[offsets[:-1] + 4] == ord("-")).all())


def _from_parts(parts: pa.StructArray) -> pa.Array:
    part = dict(zip(parts.type.names, parts.flatten(), strict=True))
    positions = pc.index_in(pc.ascii_lower(part["month"]), pa.array(list(_MONTH_NUMBERS)))
    months = pa.array(list(_MONTH_NUMBERS.values())).take(positions)
    days = pc.ascii_lpad(part["day"], 2, "0")
    times = pc.replace_substring_regex(part["time"], r"^ (\d:)", r" 0\1")
    return pc.binary_join_element_wise(part["year"], "-", months, "-", days, times, "")
