"""From field names as people type them to the names that the fields have."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from gridbatch.model.errors import SchemaError, UsageError, unknown_field

FIELDS = "FIELD[,FIELD...]"


def _without_case(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


# The strictest comparison that finds anything decides.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    str.strip,
    _without_case,
    lambda name: re.sub(r"[\s_]", "", _without_case(name)),
)


def match_field(typed: str, fields: Sequence[str], flag: str) -> str:
    matches = _matches(typed, fields)
    if not matches:
        raise unknown_field(typed.strip(), fields, flag)
    if len(matches) > 1:
        raise SchemaError(
            f"{flag}: {typed!r} could be {' or '.join(map(repr, matches))}. Type one exactly."
        )
    return matches[0]


def match_fields(typed: Iterable[str], fields: Sequence[str], flag: str) -> list[str]:
    """Commas separate names, unless the whole of a flag's value is one field's name."""
    names: list[str] = []
    for value in typed:
        parts = [value] if _matches(value, fields) else list(filter(str.strip, value.split(",")))
        if not parts:
            raise UsageError(f"{flag} needs a field's name.")
        names += [match_field(part, fields, flag) for part in parts]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"{flag} names {name!r} twice.")
    return names


def _matches(typed: str, fields: Sequence[str]) -> list[str]:
    found = ([name for name in fields if spell(name) == spell(typed)] for spell in _SPELLINGS)
    return next(filter(None, found), [])
