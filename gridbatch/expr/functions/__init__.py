"""The table of functions. A file of this folder lists its own in `FUNCTIONS`."""

from gridbatch.expr.functions import arithmetic, arrow, casts, choices, comparisons, leaves, logic

_FILES = (arithmetic, arrow, casts, choices, comparisons, leaves, logic)
FUNCTIONS = {function.name: function for file in _FILES for function in file.FUNCTIONS}
