import pyarrow as pa
import pytest

from gridbatch.model.errors import JobError
from gridbatch.ops.calls import record_calls
from gridbatch.udf.function import UserFunction
from tests.ops.function_helpers import emitted_by, mapped, settled, side_by_side

LEFT = pa.table({"n": pa.array([1, 2, None, 4], pa.int32()), "two words": list("abcd")})
RIGHT = pa.table({"n": [10, 20, 30, 40]})


def count_objects(fn, *tables):
    slices = record_calls(UserFunction(fn, "map"), side_by_side(*tables))
    records = [arguments[0] for _, calls in slices for arguments in calls]
    return len(set(map(id, records)))


def test_a_function_that_only_reads_fields_gets_each_call_s_values_and_types():
    def both(x, y):
        yield {"n": x.n, "text": x["two words"], "other": y["n"]}

    assert count_objects(both, LEFT, RIGHT) == 1
    expected = pa.table({"n": LEFT["n"], "text": LEFT["two words"], "other": RIGHT["n"]})
    assert mapped(both, LEFT, RIGHT).equals(expected)


def test_a_closure_that_outlives_its_call_still_sees_its_own_record():
    readers = []

    def remember(x):
        readers.append(lambda: x.n)

    list(emitted_by(remember, RIGHT))
    assert [read() for read in readers] == [10, 20, 30, 40]


def yield_odd(x):
    if x.n % 20:
        yield x
        yield {**x}


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x: None if x.n == 20 else x, [10, 30, 40]),
        (yield_odd, [10, 10, 30, 30]),
        (lambda x: {**x}, [10, 20, 30, 40]),
    ],
)
def test_a_record_that_is_passed_on_is_not_changed_by_later_calls(fn, expected):
    assert count_objects(fn, RIGHT) == 1
    assert mapped(fn, RIGHT)["n"].to_pylist() == expected


def test_a_function_that_lets_a_record_out_gets_one_for_each_call():
    assert count_objects(lambda x: [x], RIGHT) == 4


def test_an_error_shows_the_record_that_caused_it():
    with pytest.raises(JobError, match=r"Record\(n=30\)"):
        settled(emitted_by(lambda x: {"q": 1 / (x.n - 30)}, RIGHT))


def test_a_value_that_python_cannot_hold_matters_only_if_it_is_read():
    table = pa.table({"n": [1], "at": pa.array([2**62], pa.timestamp("s"))})
    assert mapped(lambda x: {"v": x.n or x.at}, table)["v"].to_pylist() == [1]
