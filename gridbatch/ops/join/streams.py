"""Joins of every kind, as aligned pairs or as records."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import empty_batch, gather, rebatch
from gridbatch.columns.buffers import as_flags
from gridbatch.columns.keys.common_form import common_key_readers
from gridbatch.columns.keys.kinds import check_comparable
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Aligned, AlignedStream, Stream, Workspace
from gridbatch.columns.types.schemas import conform, unify
from gridbatch.ops.join.hashed import broadcast_left, broadcast_right
from gridbatch.ops.join.matching import FILTERING_JOINS, KEEPS_RIGHT, JoinInput
from gridbatch.ops.join.merged import MergeJoin


def join_pairs(
    left: Stream,
    right: Stream,
    left_keys: Sequence[str],
    right_keys: Sequence[str],
    how: str,
    ws: Workspace,
    left_fields: Sequence[str] | None = None,
    right_fields: Sequence[str] | None = None,
    small_side: int | None = None,
) -> AlignedStream:
    """Pairs of sorted streams, by key, then left order, then right order.

    Semi and anti joins give the left alone. With `small_side`, neither stream need be sorted:
    that side is held in memory and loses its unmatched records, and pairs keep the other's order.
    """
    check_comparable(left.schema, left_keys, right.schema, right_keys)
    read_left, read_right = common_key_readers(left.schema, left_keys, right.schema, right_keys)
    sides = (
        JoinInput(left, read_left, left.schema.names if left_fields is None else left_fields),
        JoinInput(right, read_right, right.schema.names if right_fields is None else right_fields),
    )
    if small_side is None:
        pairs = MergeJoin(*sides, how, ws).pairs()
    else:
        pairs = (broadcast_left, broadcast_right)[small_side](*sides, how, ws)
    schemas = tuple(empty_batch(side.stream.schema).select(side.fields).schema for side in sides)
    return AlignedStream(schemas[:1] if how in FILTERING_JOINS else schemas, pairs)


def join_records(
    left: Stream,
    right: Stream,
    left_keys: Sequence[str],
    right_keys: Sequence[str],
    how: str,
    ws: Workspace,
    fields: Sequence[tuple[int, str, str]],
    small_side: int | None = None,
) -> Stream:
    """One record for each pair. Each of `fields` is (side, name on that side, name to give it).

    Where the left is missing, its key fields take the right's values, in a type that holds both.
    """
    check_comparable(left.schema, left_keys, right.schema, right_keys)
    partners = dict(zip(left_keys, right_keys, strict=True)) if how in KEEPS_RIGHT else {}
    needed: tuple[dict[str, None], ...] = ({}, {})
    outputs = []
    for side, source, name in fields:
        needed[side][source] = None
        output = (left, right)[side].schema.field(source).with_name(name)
        if side == 0 and source in partners:
            needed[1][partners[source]] = None
            partner = right.schema.field(partners[source]).with_name(name)
            output = unify([pa.schema([output]), pa.schema([partner])]).field(0)
        outputs.append(output)
    schema = pa.schema(outputs)

    def column(pair: Aligned, side: int, source: str, output: pa.Field) -> pa.Array:
        own = pair.batches[side].column(source)
        if side == 1 or source not in partners:
            return own
        own = _conformed(own, output)
        if pair.present is None or pair.present[0] is None:
            return own
        theirs = _conformed(pair.batches[1].column(partners[source]), output)
        return _choose(pair.present[0], own, theirs)

    def record_batch(pair: Aligned) -> pa.RecordBatch:
        if not fields:
            return pair.batches[0]
        columns = [
            column(pair, side, source, output)
            for (side, source, _), output in zip(fields, outputs, strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    lefts, rights = map(list, needed)
    pairs = join_pairs(left, right, left_keys, right_keys, how, ws, lefts, rights, small_side)
    return Stream(schema, map(record_batch, pairs.groups))


def unmatched_last(
    pairs: AlignedStream, ws: Workspace
) -> Iterator[tuple[pa.RecordBatch | None, ...]]:
    """The matched rows, then the left's unmatched beside None, then None beside the right's."""
    with Spool(ws, ws.memory_bytes // 8) as lefts, Spool(ws, ws.memory_bytes // 8) as rights:
        for pair in pairs.groups:
            if pair.present is None:
                yield pair.batches
                continue
            left, right = pair.batches
            has_left, has_right = (
                np.ones(left.num_rows, np.bool_) if flags is None else as_flags(flags)
                for flags in pair.present
            )
            for spool, batch, has_other in ((lefts, left, has_right), (rights, right, has_left)):
                if not has_other.all():
                    spool.append(gather(batch, np.flatnonzero(~has_other)))
            if len(rows := np.flatnonzero(has_left & has_right)):
                yield gather(left, rows), gather(right, rows)
        yield from ((batch, None) for batch in rebatch(lefts, ws.batch_bytes))
        yield from ((None, batch) for batch in rebatch(rights, ws.batch_bytes))


def _conformed(column: pa.Array, field: pa.Field) -> pa.Array:
    return conform(pa.RecordBatch.from_arrays([column], [field.name]), pa.schema([field])).column(0)


def _choose(is_first: pa.BooleanArray, first: pa.Array, second: pa.Array) -> pa.Array:
    """Like Arrow's `if_else`, which lacks some of the types that can be keys."""
    rows = np.arange(len(first)) + len(first) * ~as_flags(is_first)
    return gather(pa.concat_arrays([first, second]), rows)
