import copy
import itertools
import operator
import pickle
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from gridbatch.columns.values import to_python
from gridbatch.udf.results.arrays import to_array

OSLO = ZoneInfo("Europe/Oslo")
HOUR = timedelta(hours=1)
CHANGES = [datetime(2025, 3, 30, 1, tzinfo=UTC), datetime(2025, 10, 26, 1, tzinfo=UTC)]
INSTANTS = [change + n * HOUR / 2 for change in CHANGES for n in range(-3, 4)]


def in_oslo(unit="us", extra=0):
    numbers = pa.array(INSTANTS, pa.timestamp(unit, "UTC")).cast(pa.int64()).to_pylist()
    return pa.array([number + extra for number in numbers], pa.timestamp(unit, "Europe/Oslo"))


@pytest.mark.parametrize("column", [in_oslo("s"), in_oslo("ns"), in_oslo("ns", extra=1)])
def test_times_go_by_their_instants(column):
    times = to_python(column)
    for (a, utc_a), (b, utc_b) in itertools.product(zip(times, INSTANTS, strict=True), repeat=2):
        for operation in (operator.sub, operator.eq, operator.ne, operator.lt, operator.ge):
            assert operation(a, b) == operation(utc_a, utc_b)
        assert a + (b - a) == b == (b - a) + a and b - (b - a) == a
        assert (a + (b - a)).hour == utc_b.astimezone(OSLO).hour
    assert len(set(times)) == len(times)
    assert pickle.loads(pickle.dumps(times)) == copy.deepcopy(times) == times
    assert to_array(times, "t", column.type).equals(column)
    for zone in (UTC, ZoneInfo("Europe/London")):
        assert [str(t.astimezone(zone)) for t in times] == [
            str(t.astimezone(zone)) for t in INSTANTS
        ]


def test_beside_times_that_the_function_makes():
    times = to_python(in_oslo())
    assert set(times) == set(INSTANTS)
    midnight = datetime(2025, 3, 30, tzinfo=OSLO)
    assert (times[3].hour, times[3] - midnight, midnight - times[3]) == (3, 2 * HOUR, -2 * HOUR)
    assert times[3] - times[3].replace(hour=0) == 2 * HOUR
    assert times[3].replace(tzinfo=None) - datetime(2025, 3, 30) == 3 * HOUR
    assert repr(times[0]) == repr(INSTANTS[0].astimezone(OSLO))
    assert times[0] != "text" and times[0] != datetime(2025, 3, 30)
    with pytest.raises(TypeError, match="offset-naive"):
        _ = times[0] < datetime(2025, 3, 30)


def test_a_zoned_time_in_a_list_or_a_struct():
    (row,) = to_python(pa.array([{"at": INSTANTS}], pa.struct({"at": pa.list_(in_oslo().type)})))
    assert row["at"][4] - row["at"][0] == 2 * HOUR
