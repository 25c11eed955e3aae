"""LIKE and regular expressions."""

import itertools
import re

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.constants import constant_array, scalar
from gridbatch.columns.kernels.substrings import can_search_for, contains_in_turn
from gridbatch.expr.functions.text import lower
from gridbatch.expr.plain import INTEGER, TEXT, plain

_LITERAL_OR_GROUP = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]"
    r"|(?P<group>\((?:\?P?<\w+>|(?!\?)))",
    re.DOTALL,
)


def _like(texts: pa.Array, pattern: str, escape: str = "") -> pa.Array:
    return _match_pieces(texts, _pieces(pattern, escape))


def _like_in_any_case(texts: pa.Array, pattern: str, escape: str = "") -> pa.Array:
    pieces = [
        [one and lower(constant_array([one]))[0].as_py() for one in piece]
        for piece in _pieces(pattern, escape)
    ]
    return _match_pieces(lower(texts), pieces)


def _pieces(pattern: str, escape: str) -> list[list[str]]:
    """The characters between each `%` and the next, with an empty text for `_`."""
    if len(escape) > 1:
        raise ValueError(f"the escape is one character, not {escape!r}")
    pieces: list[list[str]] = [[]]
    characters = iter(pattern)
    for character in characters:
        if character == escape:
            if (escaped := next(characters, None)) is None:
                raise ValueError("the pattern ends with its escape character")
            pieces[-1].append(escaped)
        elif character == "%":
            pieces.append([])
        else:
            pieces[-1].append("" if character == "_" else character)
    return pieces


def _match_pieces(texts: pa.Array, pieces: list[list[str]]) -> pa.Array:
    words = list(map("".join, pieces))
    if not all(map(all, pieces)) or not can_search_for(words):
        parts = ["".join(rf"\x{{{ord(c):x}}}" if c else "." for c in piece) for piece in pieces]
        return pc.match_substring_regex(texts, f"(?s)^{'.*'.join(parts)}$")
    if len(words) == 1:
        return pc.equal(texts, scalar(words[0], texts.type))
    head, *middle, tail = words
    found = contains_in_turn(texts, middle, (len(head.encode()), len(tail.encode())))
    if head:
        found = pc.and_(found, pc.starts_with(texts, head))
    return pc.and_(found, pc.ends_with(texts, tail)) if tail else found


def _extract(texts: pa.Array, pattern: str, group: int) -> pa.Array:
    """Arrow gives only named groups, and refuses others, so the wanted one alone gets a name."""
    pc.match_substring_regex(pa.nulls(1, pa.string()), pattern)  # Its faults, as it was written.
    numbers = itertools.count(1)

    def renamed(token: re.Match[str]) -> str:
        if token["group"] is None:
            return token[0]
        return "(?P<wanted>" if next(numbers) == group else "(?:"

    named = _LITERAL_OR_GROUP.sub(renamed, pattern)
    if not 0 <= group < next(numbers):
        raise ValueError(f"the pattern has no group {group}; group=0 gives the whole match")
    return pc.extract_regex(texts, named if group else f"(?P<wanted>{named})").flatten()[0]


def _replace_first(texts: pa.Array, pattern: str, new: str) -> pa.Array:
    return pc.replace_substring_regex(texts, pattern, new, max_replacements=1)


FUNCTIONS = (
    plain("str.like", _like, [TEXT], [TEXT, TEXT], gives=pa.bool_()),
    plain("str.matches", pc.match_substring_regex, [TEXT], [TEXT], gives=pa.bool_()),
    plain("str.extract", _extract, [TEXT], [TEXT, INTEGER], gives=pa.string()),
    plain("str.replace_regex", pc.replace_substring_regex, [TEXT], [TEXT, TEXT], gives=pa.string()),
    # For SQL.
    plain("replace_first", _replace_first, [TEXT], [TEXT, TEXT], gives=pa.string()),
    plain("ilike", _like_in_any_case, [TEXT], [TEXT, TEXT], gives=pa.bool_()),
)
