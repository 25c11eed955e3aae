"""The table of functions. A file of this folder lists its own in `FUNCTIONS`."""

from gridbatch.expr.functions import (
    arithmetic,
    arrow,
    casts,
    choices,
    comparisons,
    edit_distance,
    leaves,
    logic,
    nested,
    numbers,
    patterns,
    text,
    time_text,
    times,
)

_FILES = (
    *(leaves, logic, comparisons, choices, casts, nested, arrow),
    *(arithmetic, numbers),
    *(text, patterns, edit_distance),
    *(times, time_text),
)
FUNCTIONS = {function.name: function for file in _FILES for function in file.FUNCTIONS}
