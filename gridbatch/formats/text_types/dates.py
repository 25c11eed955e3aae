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
_ZONE_APART = (
    rf"^({_ISO}[ T][\d:.]+) "
    r"(?:(?:UTC|GMT)?([-+]\d\d:?\d\d)(?: [A-Z]{3,5})?|([-+]\d\d|Z))$"
)
_IN_FIGURES = re.compile(
    r"\d\d?(?P<mark>[-./])\d\d?(?P=mark)(?P<year>\d{4}|\d\d)"
    r"(?:(?P<gap>,? |T)\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?"
    r"(?P<half> ?[AaPp][Mm])?(?P<offset> ?[-+]\d\d:?\d\d)?)?"
)
_DIRECTIVE_PATTERNS = {"%Y": r"\d{4}", "%j": r"\d{1,3}", "%T": r"\d\d?:\d\d?:\d\d?", " ": " *"} | {
    f"%{letter}": r"\d\d?" for letter in "ymdHIMS"
}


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


def with_iso_zones(texts: pa.Array) -> pa.Array:
    """Join to its time a zone that stands apart: ` +0100`, ` UTC`, or Go's ` +0100 CET`."""
    if not _has_spaces_after_times(texts):
        return texts
    texts = pc.replace_substring_regex(texts, rf"^({_ISO}[ T][\d:.]+) (?:UTC|GMT)$", r"\1Z")
    return pc.replace_substring_regex(texts, _ZONE_APART, r"\1\2\3")


def _has_spaces_after_times(texts: pa.Array) -> bool:
    """Told without a pattern: ISO 8601 has at most one space, straight after the date."""
    texts = texts.drop_null()
    if not len(texts):
        return False
    offsets = value_offsets(texts)
    codes = np.frombuffer(texts.buffers()[2], np.uint8)[: offsets[-1]]
    num_spaces = np.count_nonzero(codes[offsets[0] :] == ord(" "))
    if not num_spaces:
        return False
    after_dates = codes.take(offsets[:-1] + len("2000-01-01"), mode="clip")
    return bool(num_spaces > np.count_nonzero(after_dates == ord(" ")))


def from_format(texts: pa.Array, date_format: str) -> pa.Array:
    """Rewrite as ISO 8601 the values in a `strptime` format. The others become null."""
    if "%f" in date_format:
        return _from_format_with_fraction(texts, date_format)
    times = pc.strptime(texts, date_format, "s", error_is_null=True)
    # %Y also takes `24`, as a year in the first century.
    times = pc.if_else(pc.greater_equal(pc.year(times), 1000), times, None)
    if not re.search("%[HIMSTRz]", date_format):
        times = times.cast(pa.date32())
    return times.cast(pa.string())


def _from_format_with_fraction(texts: pa.Array, date_format: str) -> pa.Array:
    """Arrow has no %f, so the fraction is taken out, and put back after the seconds."""
    before, _, after = date_format.partition("%f")
    mark = before[-1] if before.endswith((".", ",", ":")) else ""
    before = before.removesuffix(mark)
    start = "".join(
        _DIRECTIVE_PATTERNS.get(part, ".+?" if len(part) > 1 else re.escape(part))
        for part in re.findall("%?.", before)
    )
    fraction = rf"(?:{re.escape(mark)}(?P<fraction>\d{{1,9}}))?"
    parts = pc.extract_regex(texts, rf"^(?P<head>{start}){fraction}(?P<tail>(?:\D.*)?)$")
    heads, fractions, tails = parts.flatten()
    whole = from_format(pc.binary_join_element_wise(heads, tails, ""), before + after)
    end = len("2000-01-01 00:00:00")
    seconds, zones = pc.utf8_slice_codeunits(whole, 0, end), pc.utf8_slice_codeunits(whole, end)
    return pc.binary_join_element_wise(seconds, ".", pc.ascii_rpad(fractions, 1, "0"), zones, "")


def formats_in_figures(text: str) -> list[str]:
    """The formats, day first and month first, that the likes of `01/02/2024 9:05` may be in."""
    found = _IN_FIGURES.fullmatch(text)
    if found is None:
        return []
    mark, year = found["mark"], "%Y" if len(found["year"]) == 4 else "%y"
    if year == "%y" and mark != "/" and found.end("year") < len("01.02.24"):
        return []  # As likely a version.
    time = ""
    if found["gap"]:
        time = found["gap"] + ("%I:%M" if found["half"] else "%H:%M")
        time += (":%S" if found["seconds"] else "") + (".%f" if found["fraction"] else "")
        for part, directive in ((found["half"], "%p"), (found["offset"], "%z")):
            time += " " * part.startswith(" ") + directive if part else ""
    return [mark.join((*order, year)) + time for order in (("%d", "%m"), ("%m", "%d"))]
