"""Times as text and back, by patterns such as `%d/%m/%Y`."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_arrow, as_numbers, null_flags
from gridbatch.columns.constants import scalar
from gridbatch.columns.kernels import zones
from gridbatch.expr.functions.casts import cast
from gridbatch.expr.functions.times import ANY_TIME, clock_of
from gridbatch.expr.plain import TEXT, plain

_DIRECTIVE = re.compile(r"%-?.?", re.DOTALL)
_UNPADDED = tuple(f"%-{letter}" for letter in "dmyHIMSj")
_READ = (*(f"%{letter}" for letter in "YymdjHIMSfpbBaAzFT%"), *_UNPADDED)
_WRITTEN = (*_READ, *(f"%{letter}" for letter in "ZGVUWuw"))
_OF_THE_CLOCK = frozenset("HIMSfpTzZ")
_NOT_ARROWS = ("%f", "%z", "%Z", *_UNPADDED)
"""Arrow lacks these, or needs the instant for them and not the wall clock."""


def _check(pattern: str, known: tuple[str, ...]) -> list[str]:
    directives: list[str] = _DIRECTIVE.findall(pattern)
    for directive in directives:
        if directive not in known:
            raise ValueError(f"the pattern has {directive!r}, but may have {' '.join(known)}")
    if not directives:
        raise ValueError("the pattern has no directive: write one such as '%Y-%m-%d %H:%M:%S'")
    return directives


def _format(times: pa.Array, pattern: str) -> pa.Array:
    if _OF_THE_CLOCK.isdisjoint(directive[-1] for directive in _check(pattern, _WRITTEN)):
        times = clock_of(times).cast(pa.date32())
    coded = times.dictionary_encode()  # Writing a time costs far more than looking it up.
    if not len(coded.dictionary):
        return pa.nulls(len(times), pa.string())
    pieces, start = [], 0
    for directive in _DIRECTIVE.finditer(pattern):
        if directive[0] in _NOT_ARROWS:
            pieces += [pattern[start : directive.start()], directive[0]]
            start = directive.end()
    texts = [_written(coded.dictionary, piece) for piece in (*pieces, pattern[start:]) if piece]
    return pc.binary_join_element_wise(*texts, scalar("")).take(coded.indices)


def _written(times: pa.Array, piece: str) -> pa.Array:
    clock = clock_of(times)
    if piece == "%f":
        per_second = zones.ticks_per_second(clock.type)
        microseconds = as_numbers(clock) % per_second * 10**6 // per_second
        return pc.ascii_lpad(as_arrow(microseconds).cast(pa.string()), 6, "0")
    if piece in ("%z", "%Z"):
        if not getattr(times.type, "tz", None):
            return pa.repeat(scalar(""), len(times))
        return pc.strftime(zones.with_same_rules(zones.whole_seconds(times), times.type.tz), piece)
    # In whole seconds, since Arrow's %S has the fraction.
    seconds = as_arrow(zones.whole_seconds(clock)).view(pa.timestamp("s"))
    if piece in _UNPADDED:
        return pc.strftime(seconds, piece.replace("-", "")).cast(pa.int16()).cast(pa.string())
    return pc.strftime(seconds, piece)


def _to_timestamp(texts: pa.Array, pattern: str | None = None) -> pa.Array:
    if pattern is None:
        return cast(texts, pa.timestamp("us"), "")
    directives = _check(pattern, _READ)
    padded = _DIRECTIVE.sub(lambda directive: directive[0].replace("-", ""), pattern)
    trimmed = pc.ascii_trim_whitespace(texts)
    if "%f" in directives:
        times = _read_with_fraction(trimmed, padded)
    else:
        times = pc.strptime(trimmed, padded, "us", error_is_null=True)
    if times.null_count > texts.null_count:
        misfit = texts.filter(as_arrow(null_flags(times) & ~null_flags(texts)))[0].as_py()
        raise ValueError(f"{misfit[:100]!r} is not a time of the form {pattern!r}")
    return times


def _read_with_fraction(texts: pa.Array, pattern: str) -> pa.Array:
    """Arrow reads no fraction, so that is cut out at its point, and added afterwards."""
    before, _, after = pattern.partition("%f")
    before, point = before[:-1], before[-1:]
    if point not in (".", ","):
        raise ValueError("%f must follow a point or a comma")
    head = f"(?:[^{point}]*[{point}]){{{before.count(point)}}}[^{point}]*"
    parts = rf"^(?P<head>{head})[{point}](?P<digits>\d{{1,6}})0*(?P<tail>(?:\D.*)?)$"
    heads, digits, tails = pc.extract_regex(texts.cast(pa.string()), parts).flatten()
    rest = pc.binary_join_element_wise(heads, tails, scalar(""))
    fractions = pc.ascii_rpad(digits, 6, "0").cast(pa.int64()).view(pa.duration("us"))
    return pc.add(pc.strptime(rest, before + after, "us", error_is_null=True), fractions)


def _to_date(texts: pa.Array, pattern: str | None = None) -> pa.Array:
    if pattern is not None and "%z" in _DIRECTIVE.findall(pattern):
        raise ValueError("a date has no zone: use .str.to_timestamp(), and then .dt.date()")
    return _to_timestamp(texts, pattern).cast(pa.date32())


FUNCTIONS = (
    plain("dt.format", _format, [ANY_TIME], [TEXT], gives=pa.string()),
    plain("str.to_date", _to_date, [TEXT], [TEXT], gives=pa.date32(), can_fail=True),
    plain("str.to_timestamp", _to_timestamp, [TEXT], [TEXT], can_fail=True),
)
