import pytest

from gridbatch.cli.field_names import match_fields
from gridbatch.model.errors import SchemaError, UsageError

FIELDS = ["id", "ID", "Tail Num", "last, first", " padded ", "Größe", "a b", "a_b"]


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        (["id,ID"], ["id", "ID"]),
        ([" ID , tail num,"], ["ID", "Tail Num"]),
        (["tailnum", "Padded"], ["Tail Num", " padded "]),
        (["TAIL_NUM"], ["Tail Num"]),
        (["Last, First", "id"], ["last, first", "id"]),
        (["gro\u0308sse"], ["Größe"]),
        (["A_B"], ["a_b"]),
    ],
)
def test_the_strictest_spelling_that_fits_wins(typed, names):
    assert match_fields(typed, FIELDS, "--by") == names


def test_a_comma_is_never_dropped_to_make_a_match():
    assert match_fields(["a,b"], ["a", "b", "ab"], "--by") == ["a", "b"]


@pytest.mark.parametrize(
    ("typed", "error", "message"),
    [
        ("Id", SchemaError, "could be 'id' or 'ID'"),
        ("ab", SchemaError, "could be 'a b' or 'a_b'"),
        ("tail no", SchemaError, "Did you mean 'Tail Num'"),
        (" , ", UsageError, "needs a field's name"),
    ],
)
def test_nothing_is_guessed(typed, error, message):
    with pytest.raises(error, match=message):
        match_fields([typed], FIELDS, "--by")
