"""The diff of two streams that are sorted by their key."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.batching import empty_batch, gather, rebatch
from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_flags
from gridbatch.columns.constants import constant_array
from gridbatch.columns.encodings import decoded
from gridbatch.columns.keys.common_form import common_key_readers
from gridbatch.columns.keys.cursor import Cursor, Keyed
from gridbatch.columns.keys.kinds import storage
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.keys.searching import locate
from gridbatch.columns.nesting import names_flagged
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.columns.types.casting import cast_exactly
from gridbatch.model.values import value
from gridbatch.ops.changes.net import CHANGE
from gridbatch.ops.diff.sameness import Tolerance, differing_rows
from gridbatch.ops.join.streams import OutputField

FIELDS = "_fields"
CHANGES = ("removed", "added", "changed", "repeated")
VERDICT = pa.schema({CHANGE: pa.string(), FIELDS: pa.list_(pa.string())})
_IS_REPEATED = "gridbatch.is_repeated"


@value
class Comparison:
    keys: Sequence[str]
    sorted_by: Sequence[str]
    """The same fields, in the order that both sides are sorted by."""
    compared: Mapping[str, Tolerance | None]
    shown: Sequence[OutputField]
    schema: pa.Schema
    """Of the result: the keys, VERDICT, and what is shown."""


def diff(left: Stream, right: Stream, comparison: Comparison, ws: Workspace) -> Stream:
    """A record for each key that differs, in key order. Batches may be in cheaper forms."""
    keys, schemas = comparison.sorted_by, (left.schema, right.schema)
    readers = common_key_readers(left.schema, keys, right.schema, keys)
    no_records = [_marked(empty_batch(schema), np.zeros(0, np.bool_)) for schema in schemas]
    nothing = [Keyed(batch, read(batch)) for batch, read in zip(no_records, readers, strict=True)]

    def batches() -> Iterator[pa.RecordBatch]:
        cursors = list(map(Cursor, (_firsts(side, keys) for side in (left, right)), readers))
        while lasts := [cursor.held[0].last for cursor in cursors if cursor.held]:
            mine, theirs = (
                cursor.pop_before(min(lasts), inclusive=True) or empty
                for cursor, empty in zip(cursors, nothing, strict=True)
            )
            if (found := _differences(mine, theirs, schemas, comparison)) is not None:
                yield found
            for cursor in cursors:
                cursor.refill()

    return Stream(comparison.schema, rebatch(batches(), ws.batch_bytes))


def _firsts(stream: Stream, keys: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The first record of each key, and whether there are more."""

    def with_plain_keys(batch: pa.RecordBatch) -> pa.RecordBatch:
        for field in map(stream.schema.field, keys):
            values = decoded(batch.column(field.name), field.type)
            batch = batch.set_column(batch.schema.get_field_index(field.name), field, values)
        return batch

    batches = map(with_plain_keys, stream.batches)
    held: tuple[pa.RecordBatch, Flags] | None = None
    for batch, starts in key_runs(Stream(stream.schema, batches), keys):
        if held and not starts[0]:
            held[1][-1] = True
        if starts.any():
            if held:
                yield _marked(*held)
            held = _only(batch, starts), ~np.append(starts[1:], True)[starts]
    if held:
        yield _marked(*held)


def _marked(batch: pa.RecordBatch, is_repeated: Flags) -> pa.RecordBatch:
    return batch.append_column(_IS_REPEATED, as_arrow(is_repeated))


def _differences(
    left: Keyed, right: Keyed, schemas: Sequence[pa.Schema], comparison: Comparison
) -> pa.RecordBatch | None:
    """Of two batches of distinct keys, none of which has its match elsewhere."""
    places, is_matched = _places(left, right)
    is_repeated, right_repeats = (as_flags(side.batch[_IS_REPEATED]) for side in (left, right))
    if right_repeats.any():
        is_repeated = is_repeated | (is_matched & right_repeats.take(places, mode="clip"))
    is_compared = is_matched & ~is_repeated
    is_added = np.ones(len(right.batch), np.bool_)
    is_added[places[is_matched]] = False
    is_listed, matched_rows = ~is_compared, np.flatnonzero(is_matched)
    changed: dict[str, Numbers] = {}
    names = list(comparison.compared) if is_compared.any() else []
    mine = _only(left.batch.select(names), is_matched)
    theirs = _only(right.batch.select(names), ~is_added)
    for name in names:
        types = schemas[0].field(name).type, schemas[1].field(name).type
        rows = matched_rows[
            differing_rows(mine[name], theirs[name], types, comparison.compared[name])
        ]
        if len(rows := rows[is_compared[rows]]):
            changed[name], is_listed[rows] = rows, True
    own, added = np.flatnonzero(is_listed), np.flatnonzero(is_added)
    if not len(own) + len(added):
        return None

    order = np.argsort(np.append(2 * places[own] + is_matched[own], 2 * added + 1), kind="stable")
    left_rows = np.append(own, np.full(len(added), -1))[order]
    right_rows = np.append(np.where(is_matched[own], places[own], -1), added)[order]
    repeats = np.append(is_repeated[own], right_repeats[added])[order]
    changes = np.select([repeats, right_rows < 0, left_rows < 0], [3, 0, 1], 2)
    flags = {name: np.isin(left_rows, rows, kind="table") for name, rows in changed.items()}
    listed = gather(left.batch, left_rows), gather(right.batch, right_rows)

    def values(side: int, name: str) -> pa.Array:
        return decoded(listed[side][name], schemas[side].field(name).type)

    def key(field: pa.Field) -> pa.Array:
        sides = (cast_exactly(values(side, field.name), field.type, field.name) for side in (0, 1))
        chosen = pc.if_else(as_arrow(left_rows >= 0), *map(storage, sides))
        return cast_exactly(chosen, field.type, field.name)

    columns = [
        *map(key, map(comparison.schema.field, comparison.keys)),
        constant_array(CHANGES).take(as_arrow(changes)),
        names_flagged(flags, len(order)),
        *(values(side, name) for side, name, _ in comparison.shown),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=comparison.schema)


def _only(batch: pa.RecordBatch, is_kept: Flags) -> pa.RecordBatch:
    """Column by column, which copies long runs whole. A batch's own filter goes by row numbers."""
    if is_kept.all():
        return batch
    mask = as_arrow(is_kept)
    return pa.record_batch([column.filter(mask) for column in batch.columns], batch.schema)


def _places(left: Keyed, right: Keyed) -> tuple[Numbers, Flags]:
    """For each left key, how many right ones precede it, and whether the next equals it."""
    count = len(left.batch)
    if not count or (count == len(right.batch) and left.keys.equals(right.keys).all()):
        return np.arange(count), np.ones(count, np.bool_)
    return locate(right.keys, left.keys, needles_sorted=True)
