"""The options of `read` and `write`: which format takes which, and what values they accept."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from gridbatch.formats.paths.endings import COMPRESSIONS
from gridbatch.model.errors import UsageError, did_you_mean


@dataclass(frozen=True)
class Options:
    compression: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    quote: str = '"'
    escape: str = ""
    dialect: str | None = None
    comment: str = ""
    header: bool | None = None
    names: Sequence[str] | None = None
    skip_rows: int | None = None
    skip_footer: int = 0
    pad_short_rows: bool = False
    keep_empty_rows: bool = False
    trim: bool = False
    nulls: Sequence[str] | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | Mapping[str, str] | None = None
    escape_formulas: bool = False
    bom: bool = False
    given: frozenset[str] = frozenset()
    """The options that the user or the dialect chose. No warning asks about those."""

    @property
    def is_database_dump(self) -> bool:
        return self.dialect in ("postgres", "mysql")


_DUMP = {"delimiter": "\t", "quote": "", "escape": "\\", "header": False, "keep_empty_rows": True}
_DIALECTS: dict[str, dict[str, Any]] = {
    "standard": {},
    "postgres": _DUMP | {"comment": "\\."},  # That line ends the data.
    "mysql": _DUMP,
    "spark": {"escape": "\\"},
}

_TEXT = ("compression", "encoding")
_VALUES = ("nulls", "decimal", "thousands", "date_format")
_ROWS = ("header", "names", "skip_rows", "skip_footer", "pad_short_rows", "keep_empty_rows", "trim")
_CSV_IN = (*_TEXT, "delimiter", "quote", "escape", "dialect", "comment", *_ROWS, *_VALUES)
_MARKS = ("delimiter", "quote", "escape", "comment")
_CSV_OUT = ("compression", "delimiter", "header", "escape_formulas", "bom")

CUSTOM = "your own format"
READ_OPTIONS = {
    "csv": _CSV_IN,
    "tsv": _CSV_IN,
    "jsonl": (*_TEXT, "date_format"),
    "text": _TEXT,
    "parquet": (),
    CUSTOM: ("compression",),
}
WRITE_OPTIONS = dict.fromkeys(READ_OPTIONS, ("compression",)) | {"csv": _CSV_OUT, "tsv": _CSV_OUT}

_OTHER_TOOLS_NAMES = {
    "sep": "delimiter",
    "separator": "delimiter",
    "na_values": "nulls",
    "null_values": "nulls",
    "dtype": "types",
    "schema": "types",
    "dayfirst": "date_format",
    "comment_prefix": "comment",
}
_SPELLINGS = {
    "delimiter": {"\\t": "\t", "tab": "\t"},
    "dialect": {"postgresql": "postgres"},
    "compression": {"gz": "gzip", "zst": "zstd", "bzip2": "bz2"},
}


def parse_options(
    given: Mapping[str, Any], format_name: str, by_format: Mapping[str, Sequence[str]]
) -> Options:
    allowed = by_format[format_name]
    values = {}
    for name, value in given.items():
        if name not in allowed:
            raise UsageError(_unknown_option(name, format_name, by_format))
        if value is None:
            continue
        if isinstance(value, str):
            value = [value] if name == "nulls" else _SPELLINGS.get(name, {}).get(value, value)
        is_valid, expected = _RULES[name]
        if not is_valid(value):
            raise UsageError(f"{name}={value!r} is not valid: give {expected}.")
        values[name] = value
    implied = _DIALECTS[values.get("dialect", "standard")]
    values = implied | values
    options = Options(**values, given=frozenset(values))
    if implied and options.escape != implied["escape"]:
        raise UsageError(f"dialect={options.dialect!r} has escapes of its own: leave escape= out.")
    for first, second in (("decimal", "thousands"), *combinations(_MARKS, 2)):
        if getattr(options, first) and getattr(options, first) == getattr(options, second):
            raise UsageError(f"{first}= and {second}= must differ.")
    return options


def _unknown_option(name: str, format_name: str, by_format: Mapping[str, Sequence[str]]) -> str:
    allowed = by_format[format_name]
    owner = next((other for other, names in by_format.items() if name in names), None)
    hint = did_you_mean(_OTHER_TOOLS_NAMES.get(name, name), [*allowed, "types", "file_field"])
    return (
        f"There is no option {name!r} for {format_name}."
        + (f" It belongs to format={owner!r}." if owner else hint)
        + f" The options are: {', '.join(allowed) or 'none'}."
    )


def _is_encoding(value: Any) -> bool:
    try:
        "".encode(value)
        codecs.getincrementaldecoder(value)
    except (LookupError, TypeError):
        return False
    return True


def _is_mark(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in "\r\n\0"


def _is_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _is_date_format(value: Any) -> bool:
    formats = list(value.values()) if isinstance(value, Mapping) else [value]
    return _is_texts(formats) and all(
        ("%Y" in text or "%y" in text) and text.count("%f") < 2 and "%Z" not in text
        for text in formats
    )


_Rule = tuple[Callable[[Any], bool], str]
_FLAG: _Rule = (lambda value: isinstance(value, bool), "True or False")
_MARK_OR_NONE: _Rule = (lambda value: value == "" or _is_mark(value), "one character, or ''")
_LINES: _Rule = (lambda value: type(value) is int and value >= 0, "a number of lines")
_RULES: dict[str, _Rule] = {
    "compression": (lambda value: value in COMPRESSIONS, " or ".join(map(repr, COMPRESSIONS))),
    "encoding": (_is_encoding, "the name of an encoding, such as 'cp1252' or 'utf-16'"),
    "delimiter": (_is_mark, "one ASCII character, such as ';'"),
    "quote": _MARK_OR_NONE,
    "escape": _MARK_OR_NONE,
    "dialect": (lambda value: value in list(_DIALECTS), " or ".join(map(repr, _DIALECTS))),
    "comment": (
        lambda value: isinstance(value, str) and all(map(_is_mark, value)),
        "the ASCII characters that begin a comment, such as '#', or ''",
    ),
    "header": _FLAG,
    "names": (lambda value: _is_texts(value) and bool(value) and all(value), "a list of names"),
    "skip_rows": _LINES,
    "skip_footer": _LINES,
    "pad_short_rows": _FLAG,
    "keep_empty_rows": _FLAG,
    "trim": _FLAG,
    "nulls": (_is_texts, "a list of texts, such as ['NA', '-']"),
    "decimal": (lambda value: value in (".", ","), "'.' or ','"),
    "thousands": (lambda value: value in (",", ".", " ", "'", ""), "one of , . ' or a space"),
    "date_format": (
        _is_date_format,
        "a strptime format such as '%d/%m/%Y' (with a year, without %Z), or a dict of them",
    ),
    "escape_formulas": _FLAG,
    "bom": _FLAG,
}
