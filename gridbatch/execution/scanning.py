"""Reading a chunk of a stored table: no more of it than a condition leaves possible."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from gridbatch.columns.batching import wide_batch_bytes
from gridbatch.columns.encodings import in_form
from gridbatch.columns.stream import Stream
from gridbatch.execution.task import Fields, Task, kept_fields, load_schema, project, subschema
from gridbatch.expr.bound import Bound, all_of
from gridbatch.expr.skipping import RangeTest
from gridbatch.model.tables import PLACE, FileKind
from gridbatch.model.task import SegmentFile
from gridbatch.model.units import KIB, MIB
from gridbatch.ops.changes.edits import PLACE_FIELD
from gridbatch.ops.sort.merge import merge
from gridbatch.storage.segments.scan import read_segment
from gridbatch.storage.segments.statistics import segment_ranges
from gridbatch.storage.segments.writer import row_group_bytes

_MIN_MERGE_BATCH_BYTES = 64 * KIB
_COMPACT_BATCH_BYTES = 20 * MIB


def read_chunk(
    task: Task,
    table_input: int,
    fields: Fields,
    order: Sequence[str],
    condition: Bound | None = None,
    *,
    encoded: Collection[str] = (),
    hints: Sequence[Bound] = (),
) -> Stream:
    """Stream the chunk's records for which `condition` is true.

    With an `order`, by which each segment is sorted, the segments are merged. The fields in
    `encoded` may come in the cheaper forms of columns/encodings.py. Records that fail one of
    `hints` may be left out too.
    """
    schema = load_schema(task.context.table_schema(table_input))
    if fields and PLACE in fields:
        schema = schema.append(PLACE_FIELD)
    files = [file for file in task.context.segments(table_input) if not _is_vector(file)]
    test = None
    if condition is not None or hints:
        test = RangeTest(condition or all_of([]), hints)
        files = [file for file in files if test.may_hold(segment_ranges(file, test.fields))]
        if fields == frozenset() and test.fields:  # One that is read anyway will do to count by.
            fields = frozenset(kept_fields(subschema(schema, test.fields), fields))
    names = kept_fields(schema, fields)
    task.whole_inputs.append(lambda: read_chunk(task, table_input, None, (), condition))
    workspace = task.workspace
    if not order or _follow_each_other(files, order[0]):
        encoded = frozenset(encoded)
        batch_bytes = _batch_bytes(task, len(names), is_compact=bool(encoded or test))
        batches = (read_segment(file, schema, names, batch_bytes, test, encoded) for file in files)
        return Stream(subschema(schema, names), itertools.chain.from_iterable(batches))
    read = list(dict.fromkeys([*names, *order]))
    fair_share_bytes = max(_MIN_MERGE_BATCH_BYTES, workspace.memory_bytes // (8 * len(files)))
    batch_bytes = min(workspace.batch_bytes, fair_share_bytes)
    encoded = frozenset(encoded).difference(order)
    streams = _in_like_forms(
        [read_segment(file, schema, read, batch_bytes, test, encoded) for file in files],
        subschema(schema, read),
    )
    group_bytes = row_group_bytes(len({*read, *(test.fields if test else ())}))
    return project(merge(streams, order, workspace, file_reader_bytes=group_bytes), names)


def _in_like_forms(readers: Sequence[Iterator[pa.RecordBatch]], schema: pa.Schema) -> list[Stream]:
    """A merge joins batches, so all take the forms of the first, which is likely the largest's."""
    first = list(itertools.islice(readers[0], 1))
    forms = first[0].schema if first else schema

    def alike(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = list(map(in_form, batch.columns, forms.types))
        return pa.RecordBatch.from_arrays(columns, schema=forms)

    # A list would keep the first batch alive to the end.
    whole = (itertools.chain((first.pop() for _ in range(len(first))), readers[0]), *readers[1:])
    return [Stream(schema, map(alike, batches)) for batches in whole]


def _is_vector(file: SegmentFile) -> bool:
    return file.stored is not None and file.stored.kind is FileKind.VECTOR


def _batch_bytes(task: Task, num_fields: int, *, is_compact: bool) -> int:
    """More than usual for wide or compact records, where memory allows.

    Records are compact if they come in cheaper forms, or only some of them do.
    """
    wanted_bytes = max(wide_batch_bytes(num_fields), _COMPACT_BATCH_BYTES if is_compact else 0)
    affordable_bytes = 0 if task.context.batch_bytes else task.workspace.memory_bytes // 32
    return max(task.workspace.batch_bytes, min(wanted_bytes, affordable_bytes))


def _follow_each_other(files: Sequence[SegmentFile], first_key: str) -> bool:
    """Whether sorted segments are already in order end to end, as where keys grow with time."""
    ranges = (segment_ranges(file, [first_key]).get(first_key) for file in files)
    return len(files) < 2 or all(
        earlier is not None
        and later is not None
        and earlier.num_nulls == 0
        and None not in (earlier.high, later.low)
        and not isinstance(earlier.high, float)  # A NaN lies outside the range, and sorts last.
        and earlier.high < later.low
        for earlier, later in itertools.pairwise(ranges)
    )
