import pyarrow as pa
import pytest

from gridbatch.columns.stream import Stream
from gridbatch.expr.expression import field
from tests.expr.support import derive

PATTERNS = [
    "",
    "a.c",
    "abc",
    "ABC",
    "\\Q",
    "\\E",
    "(",
    "^a",
    "c$",
    "\n",
    "\0",
    "é",
    "🙂",
    "ab" * 5000,
]


def found(values, *arguments, **options):
    batch = pa.record_batch({"text": values})
    test = field("text").call("match_substring", *arguments, **options)
    (result,) = derive(Stream(batch.schema, iter([batch])), {"found": test}).batches
    return result["found"].to_pylist()


@pytest.mark.parametrize("padding", [0, 200])
@pytest.mark.parametrize("pattern", PATTERNS, ids=lambda pattern: ascii(pattern[:4]))
def test_a_pattern_is_plain_text_in_short_values_and_in_long_ones(pattern, padding):
    values = ["-" * padding + text for text in PATTERNS[:-1]]
    expected = [pattern in value for value in values]
    assert found([*values, None], pattern) == [*expected, None]
    assert found(values, pattern=pattern) == expected


def test_options_still_apply_to_long_values():
    assert found(["-" * 200 + "ABC"], "abc", ignore_case=True) == [True]
