"""Functions of text that take no pattern. Positions count characters."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import as_arrow, as_numbers, null_flags, zero_filled
from gridbatch.columns.constants import constant_array, scalar
from gridbatch.columns.kernels.substrings import contains, text_bytes
from gridbatch.expr.bound import Bound
from gridbatch.expr.function import Function, Operands, Typing, probed_type
from gridbatch.expr.functions.casts import cast
from gridbatch.expr.plain import INTEGER, NUMBER, TEXT, Takes, plain
from gridbatch.expr.spelling import called

_LONGEST = 2**31 - 1


def is_ascii(texts: pa.Array) -> bool:
    """Then a character is a byte, and kernels are up to ten times as fast."""
    return not len(texts) or bool(text_bytes(texts)[0].max(initial=0) < 128)


def lower(texts: pa.Array) -> pa.Array:
    return pc.ascii_lower(texts) if is_ascii(texts) else pc.utf8_lower(texts)


def _upper(texts: pa.Array) -> pa.Array:
    return pc.ascii_upper(texts) if is_ascii(texts) else pc.utf8_upper(texts)


def _length(texts: pa.Array) -> pa.Array:
    return pc.binary_length(texts) if is_ascii(texts) else pc.utf8_length(texts)


def _strip(name: str, texts: pa.Array, characters: str | None = None) -> pa.Array:
    if characters is None:
        return getattr(pc, f"utf8_{name}_whitespace")(texts)
    return getattr(pc, f"utf8_{name}")(texts, characters)


def _replace(texts: pa.Array, old: str, new: str) -> pa.Array:
    return pc.replace_substring(texts, old, new) if old else texts


def _slice(texts: pa.Array, start: int, stop: int = _LONGEST) -> pa.Array:
    start, stop = (max(-_LONGEST, min(position, _LONGEST)) for position in (start, stop))
    return pc.utf8_slice_codeunits(texts, start, stop)


def _substring(texts: pa.Array, start: int, length: int = _LONGEST) -> pa.Array:
    """From 1, or from the end if negative. A negative length takes what comes before."""
    first, stop = sorted(place + start - (start >= 0) for place in (0, length))
    if start >= 0:
        return _slice(texts, max(first, 0), max(stop, 0))
    return _slice(texts, first, stop if stop < 0 else _LONGEST) if length else _slice(texts, 0, 0)


def _float_text(floats: pa.Array) -> pa.Array:
    """As Python writes them. Arrow drops ".0", and differs on when to use an exponent."""
    texts = floats.cast(pa.string())
    is_odd = pc.fill_null(pc.match_substring_regex(texts, r"e|^-?0\.0000|\d{17}$"), scalar(False))
    texts = pc.replace_substring_regex(texts, r"^-?\d+$", r"\0.0")
    if not is_odd.true_count:
        return texts
    odd = as_numbers(texts.filter(is_odd).cast(pa.float64())).astype(str)
    return pc.replace_with_mask(texts, is_odd, constant_array(odd.tolist()))


def _split(texts: pa.Array, separator: str) -> pa.Array:
    if not separator:
        raise ValueError("the separator is empty")
    return pc.split_pattern(texts, separator)


def _pad(kernel: Callable[..., pa.Array], texts: pa.Array, width: int, fill: str) -> pa.Array:
    if len(fill) != 1:
        raise ValueError(f"the fill is one character, not {fill!r}")
    return kernel(texts, max(width, 0), fill)


def _position(texts: pa.Array, piece: str) -> pa.Array:
    """From 1, and 0 where the piece does not occur."""
    if not piece or is_ascii(texts):
        return pc.add(pc.find_substring(texts, piece), scalar(1))
    heads = pc.list_element(pc.split_pattern(texts, piece, max_splits=1), scalar(0))
    return pc.if_else(contains(texts, piece), pc.add(pc.utf8_length(heads), scalar(1)), scalar(0))


def _first_code_points(texts: pa.Array) -> pa.Array:
    """0 for empty text."""
    heads = pc.utf8_rpad(_slice(texts.fill_null(scalar("", texts.type)), 0, 1), 1, "\0")
    points = text_bytes(heads)[0].tobytes().decode().encode("utf-32-le") if len(texts) else b""
    return as_arrow(np.frombuffer(points, "<i4"), null_flags(texts))


def _characters(code_points: pa.Array) -> pa.Array:
    points = zero_filled(code_points.cast(pa.int32()))
    widths = np.searchsorted([0x80, 0x800, 0x10000], points, side="right") + 1
    offsets = np.append(0, widths.cumsum()).astype(np.int32)
    encoded = points.tobytes().decode("utf-32-le").encode()
    texts = pa.StringArray.from_buffers(len(points), pa.py_buffer(offsets), pa.py_buffer(encoded))
    return pc.if_else(code_points.is_valid(), texts, scalar(None, pa.string()))


def _of_concat(operands: Operands, detail: None) -> Typing:
    for operand in operands:
        probed_type(cast, (operand.type,), after=(pa.string(), ""))
    return operands, pa.string(), None


def _concat(node: Bound, *columns: pa.Array) -> pa.Array:
    texts = [cast(column, pa.string(), "") for column in columns]
    nulls = "emit_null" if node.definition.is_strict else "replace"
    return pc.binary_join_element_wise(*texts, scalar(""), null_handling=nulls)


def _of_text(name: str, kernel: Callable[..., pa.Array], *settings: Takes) -> Function:
    return plain(name, kernel, [TEXT], settings, gives=pa.string())


FUNCTIONS = (
    _of_text("str.lower", lower),
    _of_text("str.upper", _upper),
    _of_text("str.strip", functools.partial(_strip, "trim"), TEXT),
    _of_text("str.replace", _replace, TEXT, TEXT),
    _of_text("str.slice", _slice, INTEGER, INTEGER),
    _of_text("str.pad_left", functools.partial(_pad, pc.utf8_lpad), INTEGER, TEXT),
    _of_text("str.pad_right", functools.partial(_pad, pc.utf8_rpad), INTEGER, TEXT),
    plain("str.length", _length, [TEXT], gives=pa.int64()),
    plain("str.split", _split, [TEXT], [TEXT], gives=pa.list_(pa.string())),
    plain("str.contains", contains, [TEXT], [TEXT], gives=pa.bool_()),
    plain("str.starts_with", pc.starts_with, [TEXT], [TEXT], gives=pa.bool_()),
    plain("str.ends_with", pc.ends_with, [TEXT], [TEXT], gives=pa.bool_()),
    # For SQL. Both joins take any type; `concat` skips nulls, and `join_text` gives null for one.
    _of_text("ltrim", functools.partial(_strip, "ltrim"), TEXT),
    _of_text("rtrim", functools.partial(_strip, "rtrim"), TEXT),
    _of_text("substring", _substring, INTEGER, INTEGER),
    plain("float_text", _float_text, [NUMBER], gives=pa.string()),
    _of_text("reverse", pc.utf8_reverse),
    plain("ascii", _first_code_points, [TEXT], gives=pa.int64()),
    plain("chr", _characters, [INTEGER], gives=pa.string(), can_fail=True),
    plain("position", _position, [TEXT], [TEXT], gives=pa.int64()),
    Function("concat", called("concat"), _of_concat, _concat, is_strict=False),
    Function("join_text", called("join_text"), _of_concat, _concat),
)
