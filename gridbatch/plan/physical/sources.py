"""Where flows start: stored tables and users' files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import pyarrow as pa

from gridbatch.columns.batching import rebatch
from gridbatch.columns.stream import Stream
from gridbatch.execution.scanning import read_chunk
from gridbatch.execution.task import Slot, Step, Task, project, subschema
from gridbatch.expr.bound import Bound, all_of
from gridbatch.formats.source import Source, Split
from gridbatch.model.graph import TableInput
from gridbatch.model.tables import DEFAULT_PARTITIONER
from gridbatch.plan.arrangement import Arrangement, Names, listed
from gridbatch.plan.estimates import estimated_bytes_read
from gridbatch.plan.logical.node import Observed
from gridbatch.plan.logical.sources import OpenSource, PinnedTable, Read, Scan, Staged, where
from gridbatch.plan.physical.staging.flow import Flow, Leeway
from gridbatch.storage.segments.statistics import matching_segments

_MIN_RECORD_BYTES = 32


def plan_scan(node: Scan) -> Flow:
    pinned, table = node.table, node.table.version
    stored = Arrangement.of(table.layout) if table.layout else Arrangement()
    condition = all_of(node.conditions) if node.conditions else None
    slot = Slot()
    loosen = partial(_scan_step, slot, node.names, stored.order, condition)
    merges_segments = bool(table.layout) and any(len(c.segments) > 1 for c in table.chunks)
    flow = Flow(
        loosen(Leeway()),
        max(1, len(table.chunks)),
        pinned.default_chunks,
        {slot: TableInput(pinned.position, None if table.chunks else (None,))},
        arrangement=stored.keeping(node.names),
        # Records that compress well are far larger in memory than on disk.
        max_bytes=max(table.num_bytes, table.num_records * _MIN_RECORD_BYTES),
        is_rereadable=True,
        lies_with_table=True,
        operators=(f"scan {pinned.description}",),
        notes=(f"reads {_describe(pinned)}", _fields_note(node.names, node.conditions)),
        memory_holders=merges_segments,
        merges_segments=merges_segments,
        work_bytes=estimated_bytes_read(node),
        slot_memory_bytes=pinned.slot_memory_bytes,
        loosen=loosen,
        origins={field.name: (slot, field) for field in node.fields},
    )
    if uploaded := pinned.uploaded_from:  # It must be planned as the files themselves would be.
        flow = replace(
            flow,
            max_bytes=uploaded.source.num_bytes,
            lies_with_table=False,
            operators=(f"read {pinned.description}",),
        )
    return _skipping_chunks(flow, node, slot, condition)


def _skipping_chunks(flow: Flow, node: Scan, slot: Slot, condition: Bound | None) -> Flow:
    table = node.table.version
    if condition is not None:
        chunks = [n for n, found in enumerate(matching_segments(table, condition)) if found]
    elif node.limit is not None:
        starts = accumulate((chunk.num_records for chunk in table.chunks), initial=0)
        chunks = [
            n
            for n, start in zip(range(len(table.chunks)), starts, strict=False)
            if start < node.limit
        ]
    else:
        return flow
    if len(chunks) == len(table.chunks):
        return flow
    if condition is not None:
        which = f"chunk {chunks[0]}" if len(chunks) == 1 else f"{len(chunks)} chunks"
        flow = flow.in_place(f"only {which} of {flow.num_chunks} can match, so no other is read")
    tasks: Sequence[int | None] = chunks or [None]
    # A join or an aggregate is better off with the layout, even where it observes only records.
    has_useful_layout = flow.arrangement.layout and node.observed is Observed.RECORDS
    if has_useful_layout or node.observed is Observed.LAYOUT:
        read = set(chunks)
        tasks = [number if number in read else None for number in range(flow.num_chunks)]
    else:
        flow = replace(flow, arrangement=replace(flow.arrangement, layout=None))
    reads = {slot: TableInput(node.table.position, tuple(tasks))}
    return replace(flow, num_chunks=len(tasks), reads=reads)


def plan_read(node: Read) -> Flow:
    source, splits = node.opened.source, node.opened.splits
    if node.hints:
        source = source.where(all_of(node.hints))
    loosen = partial(_read_step, source, splits, node.names)
    return replace(reading(node.opened, loosen(Leeway()), node.names, node.hints), loosen=loosen)


def reading(opened: OpenSource, step: Step, names: Names, hints: Sequence[Bound] = ()) -> Flow:
    source = opened.source
    upload = ", which the client uploads first" if opened.needs_upload else ""
    return Flow(
        step,
        len(opened.splits),
        opened.default_chunks,
        max_bytes=source.num_bytes,
        slot_memory_bytes=opened.slot_memory_bytes,
        work_bytes=source.num_bytes if source.is_cheap_to_reread else None,
        is_rereadable=source.is_cheap_to_reread or opened.needs_upload,
        operators=(f"read {source.description}",),
        notes=(f"reads {source.description}{upload}", _fields_note(names, hints)),
    )


def plan_staged(node: Staged) -> Flow:
    return node.read(node.names)


def _fields_note(names: Names, conditions: Sequence[Bound]) -> str:
    return f"  fields {listed(names) or 'not known yet'}{where(conditions)}"


def _describe(pinned: PinnedTable) -> str:
    table = pinned.version
    text = f"{table.name or 'a cached table'}: {table.num_records:,} records"
    if table.layout is None:
        return f"{text}, no index"
    how = "" if table.layout.partitioner == DEFAULT_PARTITIONER else " by a partition function"
    return f"{text}, indexed by {listed(table.layout.index)} in {len(table.chunks)} chunks{how}"


def _scan_step(
    slot: Slot, names: Names, order: Names, condition: Bound | None, leeway: Leeway
) -> Step:
    encoded = names if leeway.cheaper_forms else ()
    return partial(_scan, slot, names, () if leeway.any_order else order, condition, encoded)


def _scan(
    slot: Slot, names: Names, order: Names, condition: Bound | None, encoded: Names, task: Task
) -> Stream:
    table_input = task.position(slot)
    hints = [hint for hint in task.hints if hint.scan is slot]
    if tested := [hint.condition for hint in hints if hint.is_tested]:
        condition = all_of(filter(None, [condition, *tested]))
    untested = [hint.condition for hint in hints if not hint.is_tested]
    stream = read_chunk(
        task, table_input, frozenset(names), order, condition, encoded=encoded, hints=untested
    )
    return project(stream, names)


def _read_step(source: Source, splits: Sequence[Split], names: Names, leeway: Leeway) -> Step:
    return partial(_read_typed, source, splits, names, names if leeway.cheaper_forms else ())


def _read_typed(
    source: Source, splits: Sequence[Split], names: Names, encoded: Names, task: Task
) -> Stream:
    def read(fields: Sequence[str], encoded: Names = ()) -> Stream:
        batch_bytes = task.workspace.batch_bytes
        batches: Iterator[pa.RecordBatch] = iter(
            source.encoding(encoded).read(splits[task.index], fields, batch_bytes)
        )
        return Stream(subschema(source.schema, fields), rebatch(batches, batch_bytes))

    assert source.schema is not None
    task.whole_inputs.append(partial(read, source.schema.names))
    return read(names, encoded)
