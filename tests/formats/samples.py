"""A table of each common Arrow type, and a user's own format."""

import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa

_MOMENT = datetime(2024, 1, 31, 9, 5, 7)
_POINT = pa.struct({"x": pa.int32(), "at": pa.timestamp("s"), "tags": pa.list_(pa.string())})
_VALUES = [
    (pa.null(), None),
    (pa.bool_(), True),
    *((pa.type_for_alias(f"int{bits}"), -(2 ** (bits - 1))) for bits in (8, 16, 32, 64)),
    *((pa.type_for_alias(f"uint{bits}"), 2**bits - 1) for bits in (8, 16, 32, 64)),
    (pa.float16(), 0.5),
    (pa.float32(), 0.1),
    (pa.float64(), 0.1 + 0.2),
    (pa.decimal128(18, 2), Decimal("-19.90")),
    (pa.decimal256(50, 5), Decimal("1" * 45 + ".00001")),
    (pa.string(), 'Zoë, "Z"\n'),
    (pa.large_string(), "007"),
    (pa.binary(), b"\0\xff"),
    (pa.large_binary(), b"\n"),
    (pa.binary(2), b"ab"),
    (pa.date32(), date(9999, 12, 31)),
    (pa.date64(), date(1900, 1, 1)),
    *((pa.timestamp(unit), _MOMENT) for unit in ("s", "ms", "us")),
    (pa.timestamp("ns"), 1_700_000_000_123_456_789),
    (pa.timestamp("s", "Europe/Paris"), _MOMENT.replace(tzinfo=UTC)),
    (pa.timestamp("us", "UTC"), _MOMENT.replace(tzinfo=UTC, microsecond=5)),
    (pa.time32("s"), time(9, 5, 7)),
    (pa.time64("us"), time(9, 5, 7, 11)),
    (pa.duration("s"), timedelta(days=-1)),
    (pa.duration("us"), timedelta(microseconds=5)),
    (pa.uuid(), uuid.UUID(int=7).bytes),
    (pa.list_(pa.int64()), [1, None]),
    (pa.large_list(pa.date64()), [date(2024, 1, 31)]),
    (pa.list_(pa.float32(), 2), [0.5, 1.5]),
    (pa.map_(pa.string(), pa.timestamp("s")), [("a", _MOMENT)]),
    (_POINT, {"x": 1, "at": _MOMENT, "tags": ["a"]}),
    (pa.list_(_POINT), [{"x": None, "at": _MOMENT, "tags": []}, None]),
]
EVERY_TYPE = pa.table({str(kind): pa.array([value, None, value], kind) for kind, value in _VALUES})


class Pairs:
    """Lines such as `a=1 b=2`, in and out."""

    def read(self, file):
        for line in file:
            yield dict(pair.split("=") for pair in line.decode().split())

    def open(self, file, schema):
        return _PairWriter(file)


class _PairWriter:
    def __init__(self, file):
        self._file = file

    def write(self, batch):
        for record in batch.to_pylist():
            self._file.write(" ".join(f"{k}={v}" for k, v in record.items()).encode() + b"\n")

    def close(self):
        """Nothing follows the last line."""
