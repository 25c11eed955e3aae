"""Typing and parsing many columns of text at once.

A batch of a wide file has few rows, so a call for each column would cost more than its values do.
Columns that are expected to be alike are therefore joined end to end, and handled as one.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

import pyarrow as pa

from gridbatch.formats.text_types.inference import Form, forms_of
from gridbatch.formats.text_types.spelling import Spelling

_FEW_ROWS = 16_384
_JOINED_VALUES = 65_536
"""So many stay in the processor's cache."""
_PLAIN_FORMS = (
    (re.compile(r"-?\d+"), Form.INTEGER),
    (re.compile(r"-?\d+\.\d+"), Form.FLOAT | Form.POINT),
    (re.compile(r"\d{4}-\d\d-\d\d"), Form.DATE),
    (re.compile(r"\d{4}-\d\d-\d\d[ T][\d:.]+"), Form.NAIVE_TIME),
)


def alike(names: list[str], num_rows: int) -> list[list[str]]:
    """Divide columns into the groups that are worth joining."""
    size = _JOINED_VALUES // max(1, num_rows) if num_rows < _FEW_ROWS else 1
    return [names[start : start + size] for start in range(0, len(names), size)]


def forms_of_columns(
    columns: Mapping[str, pa.Array], seen: Mapping[str, int], spellings: Mapping[str, Spelling]
) -> dict[str, int]:
    """The forms of each column, or ones that give the same type together with those `seen`."""
    groups: dict[tuple[int, int], list[str]] = defaultdict(list)
    for name, cells in columns.items():
        expected = seen.get(name) or _form_of_first(cells, spellings[name])
        groups[expected, id(spellings[name])].append(name)
    forms: dict[str, int] = {}
    for (expected, _), names in groups.items():
        spelling = spellings[names[0]]
        pending = alike(names, len(columns[names[0]])) if expected else [[name] for name in names]
        while pending:
            group = pending.pop()
            found = forms_of(_joined([columns[name] for name in group]), spelling)
            if len(group) == 1:
                forms[group[0]] = found.value
            elif found in Form(expected):
                forms |= dict.fromkeys(group, expected)
            else:
                size = max(1, len(group) // 8)
                pending += [group[start : start + size] for start in range(0, len(group), size)]
    return forms


def _joined(columns: list[pa.Array]) -> pa.Array:
    return columns[0] if len(columns) == 1 else pa.concat_arrays(columns)


def _form_of_first(cells: pa.Array, spelling: Spelling) -> int:
    """What the first value shows, provided that it turns out to be a valid one."""
    if spelling.decimal or spelling.has_semicolons or spelling.date_format:
        return 0
    first = cells[0].as_py() or ""
    return next((form.value for pattern, form in _PLAIN_FORMS if pattern.fullmatch(first)), 0)


def parse_together(
    columns: list[pa.Array], parse: Callable[[pa.Array], pa.Array]
) -> list[pa.Array]:
    parsed, num_rows = parse(_joined(columns)), len(columns[0])
    return [parsed.slice(number * num_rows, num_rows) for number in range(len(columns))]
