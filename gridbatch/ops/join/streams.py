"""Joins of every kind, as aligned pairs or as records.

These arguments mean the same throughout:

- `how` is inner, left, right, full, semi or anti. With no keys, every pair is a candidate.
- The merge join, without `small_side`: both streams are sorted by their keys, and so is the result,
  then by left order, then by right order. A key's unmatched right records follow its left ones.
- The hash join, with `small_side` 0 for the left or 1 for the right: neither need be sorted. That
  side is held in a table, and the result is in the other's order, then that side's. Its records
  that come out without a partner follow at the end. If it outgrows memory, the order is the same.
- `where` must also hold for a pair to match. `where_fields` says which field each name in it is,
  and may list more than it uses.
- Batches may come in cheaper forms. Only with `keeps_forms` may the result's be so too.
- `shared_as` is equal for the tasks of a stage that build the same table, so they build it once.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather, rebatch
from gridbatch.columns.buffers import Flags, Numbers, as_flags
from gridbatch.columns.encodings import decoded, decoded_batch
from gridbatch.columns.keys.common_form import common_key_readers
from gridbatch.columns.keys.kinds import check_comparable
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Aligned, AlignedStream, Stream, Workspace
from gridbatch.columns.types.schemas import conform, unify
from gridbatch.expr.bound import Bound
from gridbatch.expr.evaluate import evaluate
from gridbatch.ops.join.cartesian import keyless_pairs
from gridbatch.ops.join.inequalities import inequalities_in
from gridbatch.ops.join.matching import FILTERING_JOINS, KEEPS_RIGHT, Condition, JoinInput, Pairing
from gridbatch.ops.join.merged import MergeJoin
from gridbatch.ops.join.range_index import RangeFinder
from gridbatch.ops.join.unsorted import unsorted_pairs

OutputField = tuple[int, str, str]
"""A side, the field's name there, and its name in the result."""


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
    where: Bound | None = None,
    where_fields: Sequence[OutputField] = (),
    keeps_forms: bool = False,
    shared_as: Hashable | None = None,
) -> AlignedStream:
    """The two records of each pair side by side. Semi and anti joins give the left alone."""
    check_comparable(left.schema, left_keys, right.schema, right_keys)
    readers = common_key_readers(left.schema, left_keys, right.schema, right_keys)
    shown = [
        list(stream.schema.names if names is None else names)
        for stream, names in ((left, left_fields), (right, right_fields))
    ]
    tested = [field for field in where_fields if where is not None and field[2] in where.fields]
    sides = []
    for side, stream in enumerate((left, right)):
        carried = dict.fromkeys([*shown[side], *(name for at, name, _ in tested if at == side)])
        sides.append(JoinInput(stream, (left_keys, right_keys)[side], readers[side], list(carried)))
    pairing = Pairing(how, None, ws.batch_bytes)
    if where is not None:
        inequalities = inequalities_in(where, tested)
        finder = RangeFinder(inequalities) if inequalities else None
        pairing = Pairing(how, _condition(where, tested), ws.batch_bytes, finder)
    if not left_keys:
        pairs = keyless_pairs(sides, small_side, pairing, ws)
    elif small_side is None:
        pairs = MergeJoin(sides[0], sides[1], pairing, ws).pairs()
    else:
        encoded = sides[small_side].fields if keeps_forms else ()
        pairs = unsorted_pairs(sides, small_side, pairing, ws, encoded, shared_as)

    def trimmed(batches: Sequence[pa.RecordBatch]) -> tuple[pa.RecordBatch, ...]:
        return tuple(batch.select(names) for batch, names in zip(batches, shown, strict=False))

    schemas = tuple(batch.schema for batch in trimmed([side.no_records() for side in sides]))
    if tested:
        pairs = (Aligned(trimmed(pair.batches), pair.present) for pair in pairs)
    if not keeps_forms:
        pairs = (Aligned(tuple(map(decoded_batch, p.batches, schemas)), p.present) for p in pairs)
    return AlignedStream(schemas[:1] if how in FILTERING_JOINS else schemas, pairs)


def _condition(where: Bound, fields: Sequence[OutputField]) -> Condition:
    def holds(
        left: pa.RecordBatch, left_rows: Numbers, right: pa.RecordBatch, right_rows: Numbers
    ) -> Flags:
        sides = ((left, left_rows), (right, right_rows))
        pairs = pa.record_batch([pa.nulls(len(left_rows))], [""]).select([])
        for side, source, name in fields:
            pairs = pairs.append_column(name, gather(sides[side][0].column(source), sides[side][1]))
        return as_flags(evaluate(where, pairs, "join").cast(pa.bool_()))

    return holds


def join_schema(
    left: pa.Schema,
    right: pa.Schema,
    left_keys: Sequence[str],
    right_keys: Sequence[str],
    how: str,
    fields: Sequence[OutputField],
) -> pa.Schema:
    """That of `join_records`. Raises SchemaError for keys that cannot be compared."""
    check_comparable(left, left_keys, right, right_keys)
    partners = _partners(left_keys, right_keys, how)
    outputs = []
    for side, source, name in fields:
        output = (left, right)[side].field(source).with_name(name)
        if side == 0 and source in partners:
            partner = right.field(partners[source]).with_name(name)
            output = unify([pa.schema([output]), pa.schema([partner])]).field(0)
        outputs.append(output)
    return pa.schema(outputs)


def _partners(left_keys: Sequence[str], right_keys: Sequence[str], how: str) -> dict[str, str]:
    return dict(zip(left_keys, right_keys, strict=True)) if how in KEEPS_RIGHT else {}


def join_records(
    left: Stream,
    right: Stream,
    left_keys: Sequence[str],
    right_keys: Sequence[str],
    how: str,
    ws: Workspace,
    fields: Sequence[OutputField],
    small_side: int | None = None,
    where: Bound | None = None,
    where_fields: Sequence[OutputField] = (),
    merges_keys: bool = True,
    keeps_forms: bool = False,
    shared_as: Hashable | None = None,
) -> Stream:
    """One record for each pair.

    Where the left is missing, its key fields take the right's values, in a type that holds both.
    SQL's ON does not do that: pass `merges_keys=False`, and no keys to `join_schema`.
    """
    merged = (left_keys, right_keys) if merges_keys else ((), ())
    schema = join_schema(left.schema, right.schema, *merged, how, fields)
    partners = _partners(*merged, how)
    needed: tuple[dict[str, None], ...] = ({}, {})
    for side, source, _ in fields:
        needed[side][source] = None
        if side == 0 and source in partners:
            needed[1][partners[source]] = None

    def column(pair: Aligned, side: int, source: str, output: pa.Field) -> pa.Array:
        own = pair.batches[side].column(source)
        if side == 1 or source not in partners:
            return own
        own = _conformed(decoded(own, left.schema.field(source).type), output)
        if pair.present is None or pair.present[0] is None:
            return own
        partner = right.schema.field(partners[source])
        theirs = decoded(pair.batches[1].column(partner.name), partner.type)
        return _choose(pair.present[0], own, _conformed(theirs, output))

    def record_batch(pair: Aligned) -> pa.RecordBatch:
        if not fields:
            return pair.batches[0]
        columns = [
            column(pair, side, source, output)
            for (side, source, _), output in zip(fields, schema, strict=True)
        ]
        if keeps_forms and [each.type for each in columns] != schema.types:
            return pa.RecordBatch.from_arrays(columns, schema.names)
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    lefts, rights = map(list, needed)
    pairs = join_pairs(
        left,
        right,
        left_keys,
        right_keys,
        how,
        ws,
        lefts,
        rights,
        small_side,
        where,
        where_fields,
        keeps_forms,
        shared_as,
    )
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
