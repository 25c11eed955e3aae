"""Arguments for a function that reads fields of its records and provably cannot keep one.

Such a function cannot tell one record object, refilled before each call, from a new one each time.
Refilling costs a fifth of what making does.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from gridbatch.model.errors import SchemaError
from gridbatch.ops.field_use import can_keep_arguments, fields_read
from gridbatch.ops.records import Columns, Record

Calls = Iterator[tuple[Any, ...]]


class ReusedRecords:
    def __init__(self, fn: object, schemas: Sequence[pa.Schema]) -> None:
        self._names = [tuple(schema.names) for schema in schemas]
        self._is_safe = _reads_just_these(fn, self._names) and not can_keep_arguments(fn)

    def calls(self, arguments: Sequence[Columns]) -> Calls | None:
        """Give the arguments of each call, or None if they must be records of their own."""
        if not self._is_safe:
            return None
        try:
            values = [c[n] for c, names in zip(arguments, self._names, strict=True) for n in names]
        except SchemaError:  # A value that Python cannot hold is an error only if it is read.
            return None
        records = tuple(_record_class(names)() for names in self._names)
        return _refiller(tuple(map(len, self._names)))(records, values)


def _reads_just_these(fn: object, names: Sequence[tuple[str, ...]]) -> bool:
    """Every field is converted, so none may be there for nothing, unless it is the only one."""
    used = [fields for fields in fields_read(fn, len(names)) if fields is not None]
    if len(used) < len(names):
        return False
    all_used = frozenset().union(*used)
    return not any(name.startswith("_") for own in names for name in own) and all(
        own and fields <= set(own) and (len(own) == 1 or all_used.issuperset(own))
        for fields, own in zip(used, names, strict=True)
    )


@functools.lru_cache(maxsize=256)
def _record_class(names: tuple[str, ...]) -> type[Record]:
    slots = [f"_{number}" for number in range(len(names))]
    members = {
        "__slots__": slots,
        "__setattr__": object.__setattr__,
        "__delattr__": object.__delattr__,
        "__getitem__": object.__getattribute__,
        "__iter__": lambda _: iter(names),
    }
    record_class = type("Record", (Record,), members)
    for name, slot in zip(names, slots, strict=True):
        setattr(record_class, name, vars(record_class)[slot])
    return record_class


@functools.lru_cache(maxsize=256)
def _refiller(widths: tuple[int, ...]) -> Callable[[tuple[Record, ...], list[Any]], Calls]:
    """Compile the loop, since only a literal store into a slot is fast. No field name is in it."""
    records = "".join(f"r{number}, " for number in range(len(widths)))
    slots = "".join(f"r{n}._{slot}, " for n, width in enumerate(widths) for slot in range(width))
    scope: dict[str, Any] = {}
    exec(
        "def refill(records, values):\n"
        f"    {records}= records\n"
        f"    for {slots}in zip(*values):\n"
        "        yield records",
        scope,
    )
    return scope["refill"]
