"""The records that user functions and clients read."""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any, NoReturn

import pyarrow as pa

from gridbatch.columns.values import Typed, is_plain, to_python
from gridbatch.model.errors import SchemaError, UsageError, unknown_field
from gridbatch.model.tracebacks import brief
from gridbatch.udf.narrow_integers import as_instances, integer_classes

_SLICE_RECORDS = 4096
_SLICE_VALUES = 128 * 1024
_ROWS = tuple(range(_SLICE_RECORDS))


class UnknownKeyError(KeyError):
    """A KeyError whose message is shown as a sentence, not in quotes."""

    __str__ = Exception.__str__


def _refuse_change(*arguments: object) -> NoReturn:
    raise TypeError("A record cannot be changed. Make a new one, as in {**record, 'field': value}.")


class Record:
    """One record: read-only, with its fields both as attributes and as the keys of a mapping.

    A field hides a method of the same name, so code in here never calls a record's methods.
    """

    __slots__ = ()
    __setattr__ = __delattr__ = __setitem__ = __delitem__ = _refuse_change

    def __new__(cls, mapping: "Mapping[str, Any] | Record") -> "Record":
        """Make a record by hand, to test a function without a cluster."""
        if isinstance(mapping, Record):
            return loose_record(*take_apart(mapping))
        if not isinstance(mapping, Mapping):
            raise UsageError(f"Record takes a dict of fields, not {brief(mapping)}.")
        return loose_record(dict(mapping), {})

    def __getitem__(self, name: str) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Iterator[str]:
        raise NotImplementedError

    def __bool__(self) -> bool:
        return True

    def __dir__(self) -> list[str]:
        return list(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return {name: self[name] for name in self} == {name: other[name] for name in other}

    def __hash__(self) -> int:
        return hash(frozenset((name, self[name]) for name in self))

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}  # type: ignore[dict-item]

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}  # type: ignore[dict-item]

    def __repr__(self) -> str:
        return f"Record({', '.join(f'{name}={self[name]!r}' for name in self)})"

    def __reduce_ex__(self, protocol: object) -> Any:
        return loose_record, take_apart(self)


Mapping.register(Record)


def _unknown_attribute(record: Record, name: str) -> NoReturn:
    raise AttributeError(str(unknown_field(name, record, "record")), name=name, obj=record)


class LooseRecord(Record, dict[str, Any]):  # type: ignore[misc]
    """A record that holds its own values.

    Being a real dict, it unpacks with `**` even when a field hides the method `keys`.
    """

    __slots__ = ("__dict__", "_gridbatch_types")
    _gridbatch_types: Mapping[str, pa.DataType]
    __getattr__ = _unknown_attribute
    __getitem__ = dict.__getitem__
    __iter__ = dict.__iter__
    clear = pop = popitem = setdefault = update = __ior__ = _refuse_change  # type: ignore[assignment]

    def __init__(self, mapping: object) -> None:
        """`loose_record` fills it."""

    def __missing__(self, name: object) -> NoReturn:
        raise UnknownKeyError(str(unknown_field(str(name), self, "record")))


_set_attributes = vars(LooseRecord)["__dict__"].__set__
_set_types = vars(LooseRecord)["_gridbatch_types"].__set__


def loose_record(values: dict[str, Any], types: Mapping[str, pa.DataType]) -> LooseRecord:
    """Takes over `values`. `types` has the Arrow types of those that came from a table."""
    record = dict.__new__(LooseRecord)
    dict.update(record, values)
    _set_attributes(record, values)
    _set_types(record, types)
    return record


class Columns(dict[str, list[Any]]):
    """A batch's columns as Python lists, each converted when it is first asked for."""

    def __init__(self, batch: pa.RecordBatch, reader: "RecordReader") -> None:
        self.batch = batch
        self.reader = reader
        self.types = reader.types

    def __missing__(self, name: str) -> list[Any]:
        if name not in self.types:
            raise UnknownKeyError(str(unknown_field(str(name), self.types, "record")))
        values = self[name] = self.reader.convert(name, self.batch.column(name))
        return values


class BatchRecord(Record):
    """A row of a batch. Its subclasses hold the fields that are known to be read in slots."""

    __slots__ = ("_gridbatch_columns", "_gridbatch_row")
    _gridbatch_columns: Columns
    _gridbatch_row: int

    def __getitem__(self, name: str) -> Any:
        return self._gridbatch_columns[name][self._gridbatch_row]

    def __iter__(self) -> Iterator[str]:
        return iter(self._gridbatch_columns.types)

    def __len__(self) -> int:
        return len(self._gridbatch_columns.types)

    def __contains__(self, name: object) -> bool:
        return name in self._gridbatch_columns.types

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._gridbatch_columns.types else default

    def keys(self) -> KeysView[str]:
        return self._gridbatch_columns.types.keys()

    def values(self) -> ValuesView[Any]:
        return ValuesView(self)

    def items(self) -> ItemsView[str, Any]:
        return ItemsView(self)


def special_types(record: Any) -> Mapping[str, pa.DataType]:
    """The Arrow types that the record's Python values do not show by themselves."""
    if isinstance(record, LooseRecord):
        return record._gridbatch_types
    types: Mapping[str, pa.DataType] = record._gridbatch_columns.reader.special_types
    return types


def take_apart(record: Record) -> tuple[dict[str, Any], dict[str, pa.DataType]]:
    """The arguments for a `loose_record` like this one."""
    values = {name: record[name] for name in record}
    types = dict(special_types(record))
    if isinstance(record, BatchRecord):
        known = record._gridbatch_columns.types
        types.update((name, known[name]) for name, value in values.items() if value is None)
    return values, types


def typed_values(record: Record) -> dict[str, Any]:
    """The record as a dict from which its exact types can be built again."""
    values, types = take_apart(record)
    for name, kind in types.items():
        values[name] = Typed(values[name], kind)
    return values


def _lazy_field(name: str) -> property:
    def read(record: BatchRecord) -> Any:
        columns = record._gridbatch_columns
        columns.reader.fields_in_use.add(name)
        return columns[name][record._gridbatch_row]

    return property(read)


def slot_name(number: int) -> str:
    return f"_gridbatch_{number}"


@functools.lru_cache(maxsize=256)
def record_class(
    base: type[BatchRecord], names: tuple[str, ...], in_slots: tuple[str, ...]
) -> type[BatchRecord]:
    slots = list(map(slot_name, range(len(in_slots))))
    lazy = {n: _lazy_field(n) for n in names if not n.startswith(("__", "_gridbatch_"))}
    # `__getattr__` makes every read of a slot four times slower, so classes with slots go without,
    # and the JobError names the fields instead.
    helpful = {} if slots else {"__getattr__": _unknown_attribute}
    made = type("Record", (base,), {"__slots__": slots, **lazy, **helpful})
    for name, slot in zip(in_slots, slots, strict=True):
        setattr(made, name, vars(made)[slot])
    return made


class RecordReader:
    """Makes the records of one stream, and learns which of their fields are read.

    A field is converted on its first use. From the next batch on it is put in a slot beforehand,
    where reading it runs no Python code.
    """

    def __init__(self, schema: pa.Schema, *, traces_integers: bool = False) -> None:
        self.types: dict[str, pa.DataType] = dict(zip(schema.names, schema.types, strict=True))
        self.names = tuple(self.types)
        self.can_be_rows = "keys" not in self.types
        """A field of that name hides the method that `**` needs, so only a real dict will do."""
        self.special_types = {n: kind for n, kind in self.types.items() if not is_plain(kind)}
        self.integer_classes = integer_classes(self.special_types) if traces_integers else {}
        self.fields_in_use: set[str] = set()

    def convert(self, name: str, column: pa.Array) -> list[Any]:
        return self.traced(name, to_python(column))

    def traced(self, name: str, values: list[Any]) -> list[Any]:
        """A field's values as a function gets them."""
        integer_class = self.integer_classes.get(name)
        return values if integer_class is None else as_instances(values, integer_class)

    def read(self, batch: pa.RecordBatch) -> tuple[Columns, list[Any]]:
        columns = Columns(batch, self)
        return columns, self.records(columns)

    def records(self, columns: Columns) -> list[Any]:
        count = len(columns.batch)
        if not self.can_be_rows:
            rows = zip(*map(columns.__getitem__, self.types), strict=True)
            values = map(dict, map(zip, itertools.repeat(self.types), rows))
            return list(map(loose_record, values, itertools.repeat(self.types)))
        filled = self.columns_in_use(columns)
        row_class = record_class(BatchRecord, self.names, tuple(filled))
        records = list(map(object.__new__, itertools.repeat(row_class, count)))
        filled["_gridbatch_columns"] = itertools.repeat(columns)
        filled["_gridbatch_row"] = _ROWS if count <= len(_ROWS) else range(count)
        for name, column in filled.items():
            fill = getattr(row_class, name).__set__
            deque(itertools.starmap(fill, zip(records, column, strict=False)), maxlen=0)
        return records

    def columns_in_use(self, columns: Columns) -> dict[str, Any]:
        converted = {}
        for name in sorted(self.fields_in_use):
            # A value that Python cannot hold is an error only if its field is read after all.
            with contextlib.suppress(SchemaError):
                converted[name] = columns[name]
        return converted


def slice_starts(num_records: int, schemas: Sequence[pa.Schema]) -> range:
    """Where to cut batches so that few Python objects are alive at once. The step is the length."""
    most_values = _SLICE_VALUES // max(1, sum(map(len, schemas)))
    return range(
        0, num_records, max(1, min(most_values, _SLICE_RECORDS * 2 // max(2, len(schemas))))
    )


def to_records(batch: pa.RecordBatch) -> list[Record]:
    return RecordReader(batch.schema).read(batch)[1]
