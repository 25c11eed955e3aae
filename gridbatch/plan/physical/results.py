"""Where flows end: in a count, at the client, in files, or in a stored table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from gridbatch.columns.blocks import encode_block
from gridbatch.columns.stream import Stream
from gridbatch.execution import ports
from gridbatch.execution.storing import store
from gridbatch.execution.task import Task
from gridbatch.formats.export.destinations import Attempt
from gridbatch.formats.export.exporting import ExportPlan
from gridbatch.formats.export.on_workers import write_chunk
from gridbatch.model.tables import PLAIN_CHUNK_BYTES
from gridbatch.plan.logical.node import Observed
from gridbatch.plan.logical.results import Count, Deliver, KnownCount, Save, WriteFiles
from gridbatch.plan.physical.staging.bundles import end_to_end
from gridbatch.plan.physical.staging.drafts import Draft
from gridbatch.plan.physical.staging.flow import Flow


def plan_count(node: Count, flow: Flow) -> Draft:
    records = end_to_end(flow.given(any_order=True, cheaper_forms=True))
    return records.draft("count", _count, work_bytes=flow.work_bytes)


def plan_known_count(node: KnownCount) -> Draft:
    return Draft((f"count {node.table}",), 1, partial(_report, node.num_records), {})


def plan_deliver(node: Deliver, flow: Flow) -> Draft:
    if node.shown is Observed.LAYOUT:
        return flow.draft(None, ports.send, num_parts=1)
    return end_to_end(flow).draft(None, ports.send, num_parts=1, work_bytes=flow.work_bytes)


def plan_write_files(node: WriteFiles, flow: Flow) -> Draft:
    return flow.draft("write files", _write_files, node.plan, node.new_attempt, num_parts=1)


def plan_save(node: Save, flow: Flow) -> Draft:
    target = node.target
    if node.takes_layout:
        target = replace(target, layout=flow.arrangement.stored_layout())
    order = target.layout.index + target.layout.order_by if target.layout else ()
    # An indexed table's chunks are fixed in number, so only a plain table's may roll over.
    max_bytes = None if target.layout else PLAIN_CHUNK_BYTES
    operator = f"save {target.name}" if target.name else "cache"
    return flow.draft(operator, store, order, max_bytes, target=target)


def _write_files(
    stream: Stream, plan: ExportPlan, new_attempt: Callable[[], Attempt], task: Task
) -> None:
    report, num_records = write_chunk(stream, plan, new_attempt, task.index)
    task.context.write_block(0, memoryview(encode_block(report, compress=False)))
    _report(num_records, task)


def _count(stream: Stream, task: Task) -> None:
    _report(sum(map(len, stream.batches)), task)


def _report(num_records: int, task: Task) -> None:
    task.context.counters.records += num_records
