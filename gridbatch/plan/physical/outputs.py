"""A producer's outputs, where they are kept on disk before they are read.

Output n has two parts: its raw batches in 2n, and the evidence about their types in 2n + 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gridbatch.columns.batching import rebatch
from gridbatch.columns.stream import Stream
from gridbatch.columns.types.schemas import conform, normalize_schema, unify
from gridbatch.execution import ports
from gridbatch.execution.task import Slot, Task, dump_schema, load_schema
from gridbatch.formats.source import REJECTS_SCHEMA, Source, Split
from gridbatch.model.errors import JobError
from gridbatch.model.values import value
from gridbatch.plan.arrangement import Arrangement, Names
from gridbatch.plan.logical.calls import Output, RawRead
from gridbatch.plan.logical.unknown import Typing, Untyped
from gridbatch.plan.physical.sources import reading
from gridbatch.plan.physical.staging.drafts import Draft, Port
from gridbatch.plan.physical.staging.exchange import after_pause
from gridbatch.plan.physical.staging.flow import Flow
from gridbatch.udf.function import Emitted

SETTLE = "settle types"
_SEEN, _IF_NOTHING_SEEN = b"s", b"d"


@value
class Emission:
    batches: Emitted
    schema_if_empty: pa.Schema | None = None


class Unified:
    """Types records by the unified schema of their batches."""

    def settle(self, evidence: Sequence[bytes]) -> pa.Schema:
        distinct = list(dict.fromkeys(map(bytes, evidence)))
        chosen = [item for item in distinct if not item.startswith(_IF_NOTHING_SEEN)] or distinct
        return normalize_schema(unify(load_schema(item[1:]) for item in chosen))

    def convert(self, raw: pa.RecordBatch, schema: pa.Schema, /) -> pa.RecordBatch:
        return conform(raw, schema)


def written(emitting: Flow, schemas: Sequence[pa.Schema | None]) -> Flow:
    """End the stage of a flow whose step gives an `Emission`."""
    draft = emitting.draft(None, _write_emission, schemas, num_parts=2 * len(schemas))
    return replace(after_pause(emitting, draft), arrangement=Arrangement())


def plan_raw_read(node: RawRead) -> Flow:
    source = node.opened.source
    names = fields_to_read(source, node.wanted)
    sink = partial(_read_raw, source, node.opened.splits, names)
    flow = reading(node.opened, sink, tuple(names or source.fields or ()))  # type: ignore[arg-type]
    num_parts = 2 * len(node.output_schemas)
    draft = Draft(flow.operators, flow.num_chunks, sink, {}, num_parts=num_parts, notes=flow.notes)
    return replace(after_pause(flow, draft), work_bytes=source.num_bytes)


def fields_to_read(source: Source, wanted: frozenset[str] | None) -> list[str] | None:
    # Any field can be the reason to reject a row.
    if source.keeps_rejects or not source.fields or wanted is None:
        return None
    return [name for name in source.fields if name in wanted] or list(source.fields[:1])


def plan_output(node: Output, flow: Flow) -> Flow:
    return converted(flow, node.number, Unified(), node.schema, node.names)


def plan_untyped(node: Untyped, flow: Flow) -> Flow:
    """Only to explain: in a job, the stages past this one are planned when it has run."""
    settling = Draft((SETTLE,), 1, print, {Slot(): evidence_port(flow, node.output)})
    typed = converted(flow, node.output, node.typing, node.schema, node.names)
    return replace(typed, reads={**typed.reads, Slot(): Port(settling, is_bulk=False)})


def evidence_port(flow: Flow, output: int) -> Port:
    return Port(_port(flow).stage, 2 * output + 1, is_bulk=False)


def converted(flow: Flow, output: int, typing: Typing, settled: pa.Schema, names: Names) -> Flow:
    """Read these fields of one output, in their settled types."""
    slot = Slot()
    step = partial(_convert, slot, typing, settled, names)
    return replace(flow, step=step, reads={slot: replace(_port(flow), part=2 * output)})


def raw_fields(raw: pa.RecordBatch, fields: frozenset[str]) -> pa.RecordBatch:
    return raw.select([name for name in raw.schema.names if name in fields])


def _port(flow: Flow) -> Port:
    (port,) = flow.reads.values()
    assert isinstance(port, Port)
    return port


def _write_emission(emission: Emission, schemas: Sequence[pa.Schema | None], task: Task) -> None:
    evidence: dict[tuple[int, bytes], None] = {}
    for output, schema in enumerate(schemas):
        if schema is not None:
            evidence[output, _SEEN + dump_schema(schema)] = None
        elif emission.schema_if_empty is not None:
            evidence[output, _IF_NOTHING_SEEN + dump_schema(emission.schema_if_empty)] = None
    for output, batch in emission.batches:
        evidence[output, _SEEN + dump_schema(batch.schema)] = None
        if len(batch):
            ports.write_batch(task, 2 * output, batch)
    for output, item in evidence:
        task.context.write_block(2 * output + 1, item)


def _read_raw(source: Source, splits: Sequence[Split], names: list[str] | None, task: Task) -> None:
    reader = source.read(splits[task.index], names, task.workspace.batch_bytes)
    for raw in filter(len, reader):
        ports.write_batch(task, 0, raw)
    task.context.write_block(1, reader.evidence())
    if source.keeps_rejects:
        ports.write_stream(task, 2, Stream(REJECTS_SCHEMA, reader.rejects()))
        task.context.write_block(3, _SEEN + dump_schema(REJECTS_SCHEMA))


def _convert(slot: Slot, typing: Typing, settled: pa.Schema, names: Names, task: Task) -> Stream:
    known, wanted = frozenset(settled.names), frozenset(names)
    schema = pa.schema([settled.field(name) for name in names])

    def convert(raw: pa.RecordBatch) -> pa.RecordBatch:
        if isinstance(typing, Unified) and not known.issuperset(raw.schema.names):
            raise JobError(
                "A task ran again after a failure, and its function gave a field that no record"
                f" had before: {min(set(raw.schema.names) - known)!r}. Give the function a schema=."
            )
        return typing.convert(raw_fields(raw, wanted), schema)

    if len(names) < len(known):
        task.whole_inputs.append(partial(_convert, slot, typing, settled, settled.names, task))
    batches = map(convert, ports.read_batches(task, slot))
    return Stream(schema, rebatch(batches, task.workspace.batch_bytes))
