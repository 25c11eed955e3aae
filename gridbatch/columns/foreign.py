"""Tables of other libraries, read through the Arrow stream interface."""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gridbatch.model.errors import SchemaError

UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
"""What pandas and Dask call the field that holds an index without a name."""


def open_arrow_stream(data: Any) -> pa.RecordBatchReader:
    """A pandas index is among the fields if, and only if, it has a name."""
    refuse_python_objects(data)
    reader = pa.RecordBatchReader.from_stream(data)
    unnamed = unnamed_indexes(reader.schema)
    kept = [
        position
        for position, field in enumerate(reader.schema)
        if field.name not in unnamed
        and not (field.name == "__index_level_0__" and pa.types.is_integer(field.type))
    ]
    # An Arrow table keeps the note of a range through sorts and filters, which make it untrue.
    is_frame = _is_instance(data, "pandas", "DataFrame")
    ranges = range_indexes(reader.schema, len(data)) if is_frame else {}
    if len(kept) == len(reader.schema) and not ranges:
        return reader

    def batches() -> Iterator[pa.RecordBatch]:
        first_row = 0
        for batch in reader:
            yield with_ranges(batch.select(kept), ranges, first_row)
            first_row += len(batch)

    fields = [*map(reader.schema.field, kept), *(pa.field(name, pa.int64()) for name in ranges)]
    return pa.RecordBatchReader.from_batches(pa.schema(fields), batches())


def _is_instance(data: Any, library: str, class_name: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(library), class_name, ()))


def refuse_python_objects(data: Any) -> None:
    """Polars would hand over the addresses of the objects in a frame or a series."""
    if _is_instance(data, "polars", "Series"):
        data = data.to_frame()
    if _is_instance(data, "polars", "DataFrame"):
        for name, kind in data.schema.items():
            if kind.is_object():
                raise SchemaError(
                    f"Field {name!r} has Polars' type Object, which cannot be stored. Drop or"
                    " convert it."
                )


def _index_notes(schema: pa.Schema) -> list[Any]:
    return json.loads((schema.metadata or {}).get(b"pandas", b"{}")).get("index_columns", [])


def unnamed_indexes(schema: pa.Schema) -> set[str]:
    names = (note for note in _index_notes(schema) if isinstance(note, str))
    return set(filter(UNNAMED_INDEX.fullmatch, names))


def range_indexes(schema: pa.Schema, num_rows: int) -> dict[str, range]:
    """The values of a named `RangeIndex`, of which pandas writes only a note in the schema."""
    ranges = {
        str(note["name"]): range(note["start"], note["stop"], note["step"])
        for note in _index_notes(schema)
        if isinstance(note, dict) and note["name"] is not None
    }
    return {
        name: values
        for name, values in ranges.items()
        if len(values) == num_rows and name not in schema.names and not UNNAMED_INDEX.match(name)
    }


def with_ranges(batch: pa.RecordBatch, ranges: dict[str, range], first_row: int) -> pa.RecordBatch:
    for name, values in ranges.items():
        own = values[first_row : first_row + len(batch)]
        batch = batch.append_column(name, pa.array(own.start + own.step * np.arange(len(own))))
    return batch


def is_period(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == "pandas.period"


def period_texts(periods: pa.ExtensionArray) -> pa.Array:
    """As pandas prints them. What it stores is a count from 1970, in a unit that would be lost."""
    from pandas import Period

    counts = periods.storage.dictionary_encode()
    texts = [str(Period(ordinal=n, freq=periods.type.freq)) for n in counts.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(counts.indices)


def learn_period_type() -> None:
    """Arrow takes periods for plain integers until pandas has converted some in this process."""
    try:
        import pandas
    except ImportError:
        raise SchemaError("It holds pandas periods: install pandas to read them.") from None
    pa.array(pandas.array([], dtype="period[D]"))
