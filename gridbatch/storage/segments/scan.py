"""Reading a segment's matching records: first the condition's fields, then the rest for matches."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Flags, as_arrow, as_flags
from gridbatch.columns.encodings import decoded
from gridbatch.expr.bound import Bound, all_of
from gridbatch.expr.evaluate import evaluate
from gridbatch.expr.skipping import RangeTest
from gridbatch.model.task import SegmentFile
from gridbatch.storage.segments.fitting import FittedReader, open_fitted
from gridbatch.storage.segments.reader import Columns, SegmentReader
from gridbatch.storage.segments.vectors import dead_rows

_ROW_NUMBER_BYTES = 8
_DENSE_SHARE = 0.9
"""Above it, copying runs of records is quicker than taking each by its number."""


def read_segment(
    file: SegmentFile,
    schema: pa.Schema,
    fields: Sequence[str] | None,
    batch_bytes: int,
    test: RangeTest | None = None,
    encoded: Collection[str] = (),
    rows: pa.BooleanArray | None = None,
) -> Iterator[pa.RecordBatch]:
    """Yield the records that pass `test`, with `fields` in the order given. A test needs one.

    They have the types of `schema`, but that those in `encoded` may have a cheaper form.
    Only `rows` are looked at, which by default are those that are not dead.
    """
    if rows is None and file.stored and file.stored.mask:
        rows = pc.invert(dead_rows(file))
    num_records = file.num_records if rows is None else rows.true_count
    names = schema.names if fields is None else list(fields)
    touched = list(dict.fromkeys([*names, *(test.fields if test else ())]))
    if not (touched and num_records):
        yield from _rows_without_fields(num_records, batch_bytes)
        return
    types = {name: schema.field(name).type for name in touched}
    wanted = pa.schema([schema.field(name) for name in names], schema.metadata)
    # Under a test, only the text of the matches is spelt out.
    as_codes = touched if test else [name for name in names if name in encoded]
    with open_fitted(file, types, as_codes) as segment:
        for columns in _Scan(segment, names, test, batch_bytes).pieces(touched, rows):
            arrays = [
                columns[name] if name in encoded else decoded(columns[name], types[name])
                for name in names
            ]
            if encoded:
                yield pa.RecordBatch.from_arrays(arrays, names)
            else:
                yield pa.RecordBatch.from_arrays(arrays, schema=wanted)


class _Scan:
    def __init__(
        self,
        segment: SegmentReader | FittedReader,
        names: Sequence[str],
        test: RangeTest | None,
        batch_bytes: int,
    ) -> None:
        self._segment, self._names, self._test = segment, names, test
        self._batch_bytes = batch_bytes
        self._group_rows = segment.footer.group_rows
        self._group_bytes = segment.group_bytes(names)

    def pieces(self, touched: Sequence[str], rows: pa.BooleanArray | None) -> Iterator[Columns]:
        open_terms, starts = self._possible_groups(), self._segment.footer.group_starts
        wanted = {} if rows is None else {g: rows[starts[g] : starts[g + 1]] for g in open_terms}
        groups = [group for group in open_terms if rows is None or wanted[group].true_count]
        for run in _runs(groups, self._segment.group_bytes(touched), self._batch_bytes):
            steps = self._steps(set().union(*(open_terms[group] for group in run)))
            live = None if rows is None else np.concatenate([as_flags(wanted[g]) for g in run])
            yield from self._matches(run, steps, live)

    def _possible_groups(self) -> dict[int, set[int]]:
        """The groups that may hold a match, each with the terms that its ranges leave open."""
        if self._test is None:
            return {group: set() for group in range(len(self._group_rows))}
        verdicts = map(self._test.open_terms, self._segment.ranges(self._test.fields))
        return {group: terms for group, terms in enumerate(verdicts) if terms is not None}

    def _steps(self, positions: set[int]) -> list[Bound]:
        """The quick terms at once, then each other one, for only the records that are left."""
        terms = [self._test.terms[at] for at in sorted(positions)] if self._test else []
        is_quick = [not t.can_fail and all(map(self._segment.is_narrow, t.fields)) for t in terms]
        quick = list(itertools.compress(terms, is_quick))
        others = [term for term, quickly in zip(terms, is_quick, strict=True) if not quickly]
        return [all_of(quick), *others] if quick else others

    def _matches(
        self, run: list[int], steps: Sequence[Bound], live: Flags | None
    ) -> Iterator[Columns]:
        # A step that cannot fail may see the dead too, which saves a copy of its fields.
        sees_dead = bool(steps) and not steps[0].can_fail
        passes = None if sees_dead else live  # For each record of `run`. None is true for all.
        held: Columns = {}  # The fields that were read, of the records that pass.
        for number, step in enumerate(steps):
            names = sorted(step.fields) or self._names[:1]
            if unread := [name for name in names if name not in held]:
                columns = self._segment.read(run, unread)
                held |= columns if passes is None else _filtered(columns, passes)
            truth = evaluate(step, pa.record_batch(held), "filter")
            kept = as_flags(truth if truth.type == pa.bool_() else truth.cast(pa.bool_()))
            if passes is None and live is not None:
                kept = kept & live
            if not kept.any():
                return
            needed = set(self._names).union(*(later.fields for later in steps[number + 1 :]))
            held = _filtered({name: held[name] for name in held if name in needed}, kept)
            if passes is not None:
                passes[np.flatnonzero(passes)] = kept
            run, passes = self._without_idle_groups(run, kept if passes is None else passes)
        yield from self._completed(run, held, passes)

    def _without_idle_groups(self, run: list[int], passes: Flags) -> tuple[list[int], Flags]:
        ends = itertools.accumulate(self._group_rows[group] for group in run[:-1])
        parts = zip(run, np.split(passes, list(ends)), strict=True)
        busy = {group: part for group, part in parts if part.any()}
        return list(busy), passes if len(busy) == len(run) else np.concatenate(list(busy.values()))

    def _completed(self, run: list[int], held: Columns, passes: Flags | None) -> Iterator[Columns]:
        """Give the run's records that pass, by reading the fields that are not yet `held`."""
        end = num_rows = sum(self._group_rows[group] for group in run)
        if passes is not None and len(run) == 1:  # Decoding can stop at the last match.
            end = passes.tobytes().rindex(True) + 1
        num_bytes = sum(self._group_bytes[group] for group in run)
        piece_rows = min(end, -(-num_rows // max(1, round(num_bytes / self._batch_bytes))))
        unread = [name for name in self._names if name not in held]
        pieces = self._segment.read_pieces(run, unread, piece_rows)
        start = num_given = 0
        while start < end:
            length, columns = next(pieces)
            count = length
            if passes is not None:
                count = int(np.count_nonzero(passes[start : start + length]))
                columns = _filtered(columns, passes[start : start + length]) if count else {}
            if count:
                yield columns | {name: each.slice(num_given, count) for name, each in held.items()}
            start, num_given = start + length, num_given + count


def _filtered(columns: Columns, passes: Flags) -> Columns:
    count = int(np.count_nonzero(passes))
    if not columns or count == len(passes):
        return columns
    first = int(passes.argmax())
    if passes[first + count - 1] and passes[first : first + count].all():
        return {name: column.slice(first, count) for name, column in columns.items()}
    if count > _DENSE_SHARE * len(passes):
        mask = as_arrow(passes)  # Given a whole batch, Arrow would take by numbers after all.
        return {name: column.filter(mask) for name, column in columns.items()}
    kept = pc.take(pa.record_batch(columns), as_arrow(np.flatnonzero(passes)), boundscheck=False)
    return dict(zip(columns, kept.columns, strict=True))


def _runs(groups: Sequence[int], sizes: Sequence[int], batch_bytes: int) -> Iterator[list[int]]:
    """Small row groups are decoded into one batch together, which saves joining them later."""
    run: list[int] = []
    run_bytes = 0
    for group in groups:
        if run and run_bytes + sizes[group] > batch_bytes:
            yield run
            run, run_bytes = [], 0
        run.append(group)
        run_bytes += sizes[group]
    if run:
        yield run


def _rows_without_fields(num_records: int, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    # As many rows as if each were an int64, since a later step may give them a field.
    batch_rows = max(batch_bytes // _ROW_NUMBER_BYTES, 1)
    for start in range(0, num_records, batch_rows):
        rows = pa.nulls(min(batch_rows, num_records - start))
        yield pa.RecordBatch.from_arrays([rows], names=["row"]).select([])
