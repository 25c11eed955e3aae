"""Python dicts as record batches, with no value changed and no field dropped."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from gridbatch.columns.batching import batch_size, cut
from gridbatch.columns.nesting import make_batch
from gridbatch.columns.types.schemas import describe_column
from gridbatch.model.errors import InputError
from gridbatch.model.tracebacks import brief
from gridbatch.udf.record_classes import is_class_record
from gridbatch.udf.results.arrays import TooLargeError, as_dict, field_names, field_values, to_array

_MOST_RECORDS = 4096
_MOST_VALUES = 128 * 1024


class Pacer:
    """Builds batches of bounded size, and learns how many items to gather for the next."""

    def __init__(self, batch_bytes: int, most_items: int = _MOST_RECORDS) -> None:
        self._batch_bytes, self._most_items = batch_bytes, most_items
        self.limit = 4

    def learn(self, count: int, num_bytes: int, num_fields: int = 1) -> None:
        by_size = count * self._batch_bytes // max(1, num_bytes)
        by_width = _MOST_VALUES // max(1, num_fields)
        self.limit = max(1, min(8 * max(count, self.limit), by_size, by_width, self._most_items))

    def build(
        self, make: Callable[..., pa.RecordBatch], *lists: Sequence[Any]
    ) -> Iterator[pa.RecordBatch]:
        """Call `make` on the lists, which are of one length, or on parts of them."""
        count = len(lists[0])
        try:
            batch = make(*lists)
        except TooLargeError:
            if count == 1:
                raise
            for half in (slice(count // 2), slice(count // 2, None)):
                yield from self.build(make, *(items[half] for items in lists))
            return
        self.learn(count, batch_size(batch), batch.num_columns)
        yield from cut(batch, self._batch_bytes)


def batch_of(columns: Mapping[str, pa.Array], length: int) -> pa.RecordBatch:
    schema = pa.schema(describe_column(name, column) for name, column in columns.items())
    return make_batch(list(columns.values()), schema, length)


def _batch_from_dicts(dicts: Sequence[dict[str, Any]]) -> pa.RecordBatch:
    columns = {name: to_array(field_values(dicts, name), name) for name in field_names(dicts)}
    return batch_of(columns, len(dicts))


def batches_from_dicts(iterable: Iterable[Any], batch_bytes: int) -> Iterator[pa.RecordBatch]:
    """The batches may differ in schema; `schemas.unify` gives one for them all."""
    pacer = Pacer(batch_bytes)
    dicts: list[dict[str, Any]] = []
    for number, item in enumerate(iterable, start=1):
        # A copy, since a generator may fill one dict again and again.
        if type(item) is dict:
            dicts.append(item.copy())
        elif isinstance(item, Mapping) or is_class_record(item):
            dicts.append(as_dict(item))
        else:
            raise InputError(
                f"Record {number} is the {type(item).__name__} {brief(item)}, not a dict."
            )
        if len(dicts) >= pacer.limit:
            yield from pacer.build(_batch_from_dicts, dicts)
            dicts = []
    if dicts:
        yield from pacer.build(_batch_from_dicts, dicts)
