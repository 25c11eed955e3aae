"""An upsert: matching new records with the stored ones, to find what to remove and what to add."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather, rebatch
from gridbatch.columns.buffers import Flags, Numbers, as_arrow, as_flags, as_numbers, null_flags
from gridbatch.columns.keys.cursor import Cursor
from gridbatch.columns.keys.digests import digests
from gridbatch.columns.keys.hashing import key_hashes
from gridbatch.columns.keys.lookup import KeyTable
from gridbatch.columns.keys.runs import key_runs
from gridbatch.columns.keys.sort_keys import SortKeys
from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Stream, Workspace
from gridbatch.model.errors import SchemaError
from gridbatch.model.tables import PLACE
from gridbatch.model.tracebacks import brief
from gridbatch.model.values import value
from gridbatch.ops.changes.edits import DIGEST, KEY_HASH, edit_schema, edits_of
from gridbatch.ops.sort.external import sort

DELETES = "gridbatch.deletes"
"""True in a new record that removes its key."""
_WINNER = "gridbatch.winner"
_NULL_VALUE_BYTES = 16

Names = tuple[str, ...]


@value
class UpsertRule:
    table: str
    schema: pa.Schema
    keys: Names
    """In the table's order, as are their `key_ids`."""
    key_ids: tuple[int, ...]
    latest_by: Names = ()
    kept: Names = ()
    """The fields that the new records lack."""
    order: Names = ()
    """That of the table's chunks."""

    @property
    def stored_fields(self) -> Names:
        """What it needs of the stored records."""
        tie_breakers = self.order if self.kept else ()
        return tuple(dict.fromkeys([*self.keys, *self.latest_by, *self.kept, *tie_breakers, PLACE]))


def upsert(
    new: Stream, stored: Stream, markers: Callable[[], Stream], rule: UpsertRule, ws: Workspace
) -> Stream:
    """Give the edits. `new` has the table's types and ORDINAL, and `stored` may be in any order."""
    ws = Workspace(ws.memory_bytes // 2, ws.batch_bytes, ws.scratch_dir, ws.counters)
    checked = Stream(new.schema, (_without_nulls(batch, rule) for batch in new.batches))
    winners = _last_of_each(sort(checked, rule.keys + rule.latest_by, ws), rule.keys)

    def edits() -> Iterator[pa.RecordBatch]:
        for block, candidates in _blocks(winners, stored, rule.keys, ws):
            yield from _Block(block, rule, ws).edits(Stream(stored.schema, candidates), markers)

    return Stream(edit_schema(rule.schema), edits())


def _without_nulls(batch: pa.RecordBatch, rule: UpsertRule) -> pa.RecordBatch:
    for name in rule.keys + rule.latest_by:
        if batch.column(name).null_count:
            record = batch.slice(int(null_flags(batch.column(name)).argmax()), 1)
            shown = record.select([n for n in batch.schema.names if n in rule.schema.names])
            raise SchemaError(
                f"Cannot upsert into {rule.table!r}: {name!r}, which is part of"
                f" {'the key' if name in rule.keys else 'latest_by'}, is null in"
                f" {brief(shown.to_pylist()[0])}. Filter such records out, or fill the field."
            )
    return batch


def _last_of_each(stream: Stream, keys: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The last record of each run of equal keys."""
    held = None
    for batch, starts in key_runs(stream, keys):
        if held is not None:
            yield held if starts[0] else held.slice(0, len(held) - 1)
        held = gather(batch, np.flatnonzero(np.append(starts[1:], True)))
    if held is not None:
        yield held


def _blocks(
    winners: Iterable[pa.RecordBatch], stored: Stream, keys: Names, ws: Workspace
) -> Iterator[tuple[pa.RecordBatch, Iterator[pa.RecordBatch]]]:
    """As many winners at a time as fit in memory, with the stored records that could match them.

    Where all fit, which is usual, the stored records need no sorting.
    """
    blocks = rebatch(winners, ws.memory_bytes // 16)
    firsts = list(itertools.islice(blocks, 2))
    if len(firsts) < 2:
        yield from ((block, stored.batches) for block in firsts)
        return
    cursor = Cursor(sort(stored, keys, ws).batches, partial(SortKeys.of, keys=keys))

    def up_to(block: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        last = SortKeys.of(block, keys).row(len(block) - 1)
        while keyed := cursor.pop_before(last, inclusive=True):
            yield keyed.batch
            cursor.refill()

    while block := (firsts.pop(0) if firsts else next(blocks, None)):
        yield block, up_to(block)


class _Block:
    """New records with distinct keys. Each wins, unless what is stored for its key is later."""

    def __init__(self, records: pa.RecordBatch, rule: UpsertRule, ws: Workspace) -> None:
        self._records, self._rule, self._ws = records, rule, ws
        self._schema = edit_schema(rule.schema)
        self._all = np.ones(len(records), np.bool_)
        self._wins = self._all.copy()
        has_deletes = DELETES in records.schema.names
        self._deletes = as_flags(records.column(DELETES)) if has_deletes else ~self._all

    def edits(self, stored: Stream, markers: Callable[[], Stream]) -> Iterator[pa.RecordBatch]:
        rule, by_digest = self._rule, None
        for batch in filter(len, markers().batches) if rule.latest_by else ():
            by_digest = by_digest or KeyTable(self._digest_keys())
            self._meet(batch, *by_digest.find(SortKeys.of(batch, [DIGEST])))
        by_key = KeyTable(SortKeys.of(self._records, rule.keys))
        with Spool(self._ws) as matches:
            for batch in filter(len, stored.batches):
                if matched := self._meet(batch, *by_key.find(SortKeys.of(batch, rule.keys))):
                    matches.append(matched)
            for batch in _of_winners(matches, self._wins):
                yield edits_of(self._schema, {PLACE: batch.column(PLACE)})
            yield from self._added(matches, stored.schema.append(pa.field(_WINNER, pa.int64())))
        if rule.latest_by:
            yield from self._markers()

    def _meet(self, batch: pa.RecordBatch, places: Numbers, found: Flags) -> pa.RecordBatch:
        """Give those that have the key of a new record, and note where they are later than it."""
        rows, latest_by = np.flatnonzero(found), self._rule.latest_by
        matched, winners = gather(batch, rows), places[rows].astype(np.int64)
        if latest_by and len(rows):
            theirs = SortKeys.of(matched, latest_by)
            is_earlier = SortKeys.of(self._records, latest_by).take(winners).precedes(theirs)
            self._wins[winners[is_earlier & ~theirs.nulls()]] = False
        return matched.append_column(_WINNER, as_arrow(winners))

    def _digest_keys(self) -> SortKeys:
        pieces = [self._digests(gather(self._records, rows)) for rows in self._in_pieces(self._all)]
        return SortKeys.of(pa.record_batch({DIGEST: pa.concat_arrays(pieces)}), [DIGEST])

    def _added(self, matches: Spool, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        rule, adds = self._rule, self._wins & ~self._deletes
        if rule.kept:
            replaced = Stream(schema, _of_winners(matches, adds.copy()))
            ranked = sort(replaced, [_WINNER, *rule.latest_by, *rule.order, PLACE], self._ws)
            for batch in _last_of_each(ranked, [_WINNER]):
                winners = as_numbers(batch.column(_WINNER))
                adds[winners] = False
                yield self._additions(winners, {name: batch.column(name) for name in rule.kept})
        for rows in self._in_pieces(adds):
            yield self._additions(rows, {})

    def _additions(self, rows: Numbers, kept: dict[str, pa.Array]) -> pa.RecordBatch:
        records = gather(self._records, rows)
        return edits_of(
            self._schema, dict(zip(records.schema.names, records.columns, strict=True)) | kept
        )

    def _markers(self) -> Iterator[pa.RecordBatch]:
        for rows in self._in_pieces(self._wins & self._deletes):
            records = gather(self._records, rows)
            hashes = (key_hashes(records, self._rule.keys) & 0x7FFFFFFF).astype(np.int64)
            columns = {DIGEST: self._digests(records), KEY_HASH: as_arrow(hashes)}
            latest = {name: records.column(name) for name in self._rule.latest_by}
            yield edits_of(self._schema, columns | latest)

    def _digests(self, records: pa.RecordBatch) -> pa.Array:
        label = "".join(f"{number}," for number in self._rule.key_ids).encode()
        return digests([records.column(name) for name in self._rule.keys], label)

    def _in_pieces(self, chosen: Flags) -> Iterator[Numbers]:
        rows = np.flatnonzero(chosen)
        record_bytes = self._records.nbytes // len(chosen) + _NULL_VALUE_BYTES * len(self._schema)
        step = max(1, self._ws.batch_bytes // record_bytes)
        return (rows[start : start + step] for start in range(0, len(rows), step))


def _of_winners(matches: Iterable[pa.RecordBatch], chosen: Flags) -> Iterator[pa.RecordBatch]:
    for batch in matches:
        rows = np.flatnonzero(chosen[as_numbers(batch.column(_WINNER))])
        if len(rows):
            yield gather(batch, rows)
