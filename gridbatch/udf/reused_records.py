"""Arguments for a function that provably cannot keep its records.

Such a function cannot tell one record object, refilled before each call, from a new one each time.
Refilling costs a fifth of what making does.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gridbatch.udf.records import BatchRecord, Columns, record_class, slot_name

Calls = Iterator[tuple[Any, ...]]


class Refilled(BatchRecord):
    __slots__ = ()
    __setattr__ = object.__setattr__  # type: ignore[assignment]
    __delattr__ = object.__delattr__  # type: ignore[assignment]


def refilled_calls(arguments: Sequence[Columns]) -> Calls:
    records, widths = [], []
    values: list[list[Any]] = []
    for columns in arguments:
        filled = columns.reader.columns_in_use(columns)
        records.append(_record(columns, tuple(filled)))
        values += filled.values()
        widths.append(len(filled))
    return _refiller(tuple(widths))(tuple(records), range(len(arguments[0].batch)), values)


def kept(record: Refilled) -> BatchRecord:
    """A record for the same row that the next call will leave alone."""
    copy = _record(record._gridbatch_columns, ())
    copy._gridbatch_row = record._gridbatch_row
    return copy


def _record(columns: Columns, in_slots: tuple[str, ...]) -> BatchRecord:
    record = object.__new__(record_class(Refilled, columns.reader.names, in_slots))
    record._gridbatch_columns = columns
    return record


@functools.lru_cache(maxsize=256)
def _refiller(widths: tuple[int, ...]) -> Callable[..., Calls]:
    """Compile the loop, since only a literal store into a slot is fast. No field name is in it."""
    names = [f"record_{number}" for number in range(len(widths))]
    slots = [f"{n}.{slot_name(s)}" for n, w in zip(names, widths, strict=True) for s in range(w)]
    scope: dict[str, Any] = {}
    exec(
        "def refill(records, rows, values):\n"
        f"    {', '.join(names)}, = records\n"
        f"    for {', '.join(['row', *slots])}, in zip(rows, *values):\n"
        f"        {' = '.join(f'{name}._gridbatch_row' for name in names)} = row\n"
        "        yield records",
        scope,
    )
    return scope["refill"]
