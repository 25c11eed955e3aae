"""A table with a field of each type whose Python values do not show that type."""

import uuid
from datetime import date, time
from decimal import Decimal

import pyarrow as pa

NANOSECONDS = [1_700_000_000_123_456_789, -1, None, 5_000]
POINT = pa.struct({"x": pa.int16(), "at": pa.timestamp("ns")})

TYPED = pa.table(
    {
        "id": pa.array([1, 2, 3, 100_000], pa.int32()),
        "tiny": pa.array([0, None, -128, 7], pa.int8()),
        "huge": pa.array([2**64 - 1, 0, None, 1], pa.uint64()),
        "ratio": pa.array([0.1, None, 2.5, -0.0], pa.float32()),
        "price": pa.array([Decimal("1.50"), None, Decimal(0), Decimal(-9)], pa.decimal128(18, 2)),
        "paris": pa.array(NANOSECONDS, pa.timestamp("ns", "Europe/Paris")),
        "naive": pa.array(NANOSECONDS, pa.timestamp("ns")),
        "second": pa.array([0, 1, None, -1], pa.timestamp("s", "+05:30")),
        "wait": pa.array(NANOSECONDS, pa.duration("ns")),
        "clock": pa.array([1, None, 86_399_999_999_999, 1000], pa.time64("ns")),
        "minute": pa.array([time(1, 2), None, time(0), time(3)], pa.time32("s")),
        "day": pa.array([date(2020, 1, 1), None, date(1, 1, 1), date(9999, 1, 1)], pa.date64()),
        "text": pa.array(["a", "", None, "long"], pa.large_string()),
        "code": pa.array([b"ab", None, b"cd", b"ef"], pa.binary(2)),
        "uuid": pa.array([uuid.UUID(int=n).bytes for n in range(4)], pa.uuid()),
        "tags": pa.array([[1, None], [], None, [3]], pa.list_(pa.int8())),
        "pair": pa.array([[1, 2], None, [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "point": pa.array([{"x": 1, "at": 1}, None, {"x": None, "at": None}, {"x": 2}], POINT),
        "counts": pa.array([[(1, "a")], None, [], [(2, None)]], pa.map_(pa.int32(), pa.string())),
        "absent": pa.nulls(4, pa.int16()),
        "absent_text": pa.nulls(4, pa.string()),
    }
)
