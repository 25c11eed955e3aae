"""Times that Arrow would read as other times: INT96, and those in Spark's old calendar."""

import re
from collections.abc import Iterator, Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gridbatch.columns.nesting import split_lists
from gridbatch.model.errors import SchemaError

_SPARK = b"org.apache.spark."
_FIRST_GREGORIAN_DAY = date(1582, 10, 15)
_FIRST_DAY_OF_AGREED_ZONES = date(1900, 1, 1)
"""Before it, Java's old and new calendars give a place different offsets from UTC."""
_CHECKED_ROWS = 16 * 1024


def int96_fields(parquet: pq.ParquetFile) -> list[str]:
    paths = [column.path for column in parquet.schema if column.physical_type == "INT96"]
    if not paths:
        return []
    return [
        field.name
        for field in parquet.schema_arrow
        if field.name in paths
        or (field.type.num_fields and any(path.startswith(f"{field.name}.") for path in paths))
    ]


def has_nanoseconds(kind: pa.DataType) -> bool:
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return getattr(kind, "unit", None) == "ns" or any(map(has_nanoseconds, inner))


def check_int96(
    in_us: pq.ParquetFile, in_ns: pq.ParquetFile, groups: Sequence[int], name: str, unit: str
) -> None:
    """INT96 has both nanoseconds and any year. Refuse a value that `unit` cannot hold."""
    if unit == "us" and _SPARK + b"version" in (in_us.metadata.metadata or {}):
        return  # Spark has nothing finer.
    coarse, fine = (
        parquet.iter_batches(_CHECKED_ROWS, groups, [name], use_threads=False)
        for parquet in (in_us, in_ns)
    )
    for coarse_batch, fine_batch in zip(coarse, fine, strict=True):
        for us, ns in zip(_times(coarse_batch[name]), _times(fine_batch[name]), strict=True):
            if us.type == ns.type:
                continue
            # Far years wrap round in nanoseconds, and so does this product, by just as much.
            rest = pc.subtract(ns.cast(pa.int64()), pc.multiply(us.cast(pa.int64()), 1000))
            if unit == "us" and pc.max(rest).as_py():
                raise SchemaError(
                    f"Field {name!r} has INT96 times with nanoseconds, which would be cut off."
                    f" Give types={{{name!r}: 'timestamp[ns]'}}."
                )
            if unit == "ns" and not _fits_nanoseconds(us):
                raise SchemaError(
                    f"Field {name!r} has INT96 times outside the years 1678 to 2261, so the"
                    " file's times cannot be read in nanoseconds."
                )


def _fits_nanoseconds(times_us: pa.Array) -> bool:
    return (pc.max(pc.abs(times_us.cast(pa.int64()))).as_py() or 0) < 2**63 // 1000


class SparkCalendar:
    """Spark 2 wrote early days by the Julian calendar, as later versions do when told to."""

    def __init__(self, parquet: pq.ParquetFile) -> None:
        notes = parquet.metadata.metadata or {}
        version = tuple(map(int, re.findall(rb"\d+", notes.get(_SPARK + b"version", b""))))
        self._has_old_days = () < version < (3, 0) or _SPARK + b"legacyDateTime" in notes
        has_old_int96 = () < version < (3, 1) or _SPARK + b"legacyINT96" in notes
        self._old_int96 = int96_fields(parquet) if has_old_int96 else []
        is_utc = notes.get(_SPARK + b"timeZone", b"UTC") in (b"UTC", b"Etc/UTC", b"GMT", b"Z")
        self._first_time = _FIRST_GREGORIAN_DAY if is_utc else _FIRST_DAY_OF_AGREED_ZONES

    def check(self, batch: pa.RecordBatch) -> None:
        if not (self._has_old_days or self._old_int96):
            return
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            for times in _times(column):
                is_date = pa.types.is_date(times.type)
                is_old = self._has_old_days if is_date or times.type.tz else name in self._old_int96
                first = _FIRST_GREGORIAN_DAY if is_date else self._first_time
                if is_old and _has_day_before(times, first):
                    raise SchemaError(
                        f"Field {name!r} has a value before {first} in Spark's legacy (Julian)"
                        " calendar, which would be read as another time. Have Spark write the file"
                        " again with datetimeRebaseModeInWrite and int96RebaseModeInWrite set to"
                        " CORRECTED, or leave the field out."
                    )


def _has_day_before(times: pa.Array, day: date) -> bool:
    earliest = pc.min(times)
    if pa.types.is_timestamp(times.type):
        earliest = earliest.cast(pa.timestamp(times.type.unit))
    return bool(pc.less(earliest.cast(pa.date32()), day).as_py())


def _times(array: pa.Array) -> Iterator[pa.Array]:
    """The dates and timestamps in it, at any depth."""
    if pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _times(child)
    elif pa.types.is_nested(array.type):
        yield from _times(split_lists(array)[1])
    elif pa.types.is_date(array.type) or pa.types.is_timestamp(array.type):
        yield array
