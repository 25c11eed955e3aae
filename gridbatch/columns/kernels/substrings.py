"""Looking for a fixed text within each value of a column."""

import pyarrow as pa
import pyarrow.compute as pc

_LONG_VALUE_BYTES = 64
_MAX_PATTERN_CHARACTERS = 256


def match_substring(column: pa.Array, pattern: object, **options: object) -> pa.BooleanArray:
    """Arrow's function of that name. Its regex engine costs more a value, but far less a byte."""
    if (
        column.type in (pa.string(), pa.large_string())
        and column.nbytes > _LONG_VALUE_BYTES * len(column) > 0
        and isinstance(pattern, str)
        and len(pattern) <= _MAX_PATTERN_CHARACTERS
        and not options
    ):
        return pc.match_substring_regex(column, "".join(rf"\x{{{ord(c):x}}}" for c in pattern))
    return pc.match_substring(column, pattern, **options)
