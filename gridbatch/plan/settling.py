"""Records whose types are known only when all of them have been seen.

Each task keeps its raw batches and hands on evidence about their types. One task settles the
schema from all of the evidence, and the readers of the raw batches convert them to it.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Protocol

import pyarrow as pa

from gridbatch.columns.batching import empty_batch, rebatch
from gridbatch.columns.stream import Stream
from gridbatch.columns.types.schemas import conform, normalize_schema, unify
from gridbatch.execution import ports
from gridbatch.execution.task import (
    Fields,
    Sink,
    Step,
    Task,
    dump_schema,
    kept_fields,
    load_schema,
    subschema,
)
from gridbatch.plan.flow import Build, Demand
from gridbatch.plan.stages import Draft, Port, StageReads

_SEEN, _IF_NOTHING_SEEN = b"s", b"d"


class Typing(Protocol):
    def settle(self, evidence: Sequence[bytes]) -> pa.Schema: ...

    def convert(self, raw: pa.RecordBatch, schema: pa.Schema, /) -> pa.RecordBatch: ...


class Unified:
    """Types records by the unified schema of their batches."""

    def settle(self, evidence: Sequence[bytes]) -> pa.Schema:
        distinct = list(dict.fromkeys(map(bytes, evidence)))
        chosen = [item for item in distinct if not item.startswith(_IF_NOTHING_SEEN)] or distinct
        return normalize_schema(unify(load_schema(item[1:]) for item in chosen))

    def convert(self, raw: pa.RecordBatch, schema: pa.Schema, /) -> pa.RecordBatch:
        return conform(raw, schema)


class RawWriter:
    """Writes one output as two parts: its raw batches, and then the evidence."""

    def __init__(self, task: Task, output: int, fields: Fields) -> None:
        self._task, self._part, self._fields = task, 2 * output, fields
        self._last_schema: pa.Schema | None = None
        self._written: set[bytes] = set()

    def write(self, raw: pa.RecordBatch) -> None:
        if len(raw):
            ports.write_batch(self._task, self._part, raw_fields(raw, self._fields))

    def write_evidence(self, evidence: bytes) -> None:
        if evidence not in self._written:
            self._written.add(evidence)
            self._task.context.write_block(self._part + 1, evidence)

    def write_schema(self, schema: pa.Schema) -> None:
        if self._last_schema is None or not schema.equals(self._last_schema, check_metadata=True):
            self._last_schema = schema
            self.write_evidence(_SEEN + dump_schema(schema))

    def write_default_schema(self, schema: pa.Schema) -> None:
        """Offer a schema for the case that no task has seen any."""
        self.write_evidence(_IF_NOTHING_SEEN + dump_schema(schema))


def raw_fields(raw: pa.RecordBatch, fields: Iterable[str] | None) -> pa.RecordBatch:
    return raw if fields is None else raw.select([n for n in raw.schema.names if n in fields])


def settled_reader(drafts: Sequence[Draft], typing: Typing, output: int = 0) -> Build:
    """Read one output of drafts that use `RawWriter`: the first's chunks, then the next's."""

    def make_sink(reads: StageReads) -> Sink:
        evidence = [reads.add_port(Port(d, 2 * output + 1, is_bulk=False)) for d in drafts]
        return partial(_settle, typing, evidence)

    settling = Draft(("settle types",), 1, make_sink, num_parts=1)
    owners = [(draft, task) for draft in drafts for task in range(draft.num_tasks)]
    raw_ports = [
        Port(draft, 2 * output, producers=tuple((t,) if d is draft else () for d, t in owners))
        for draft in drafts
    ]

    def build(demand: Demand) -> Step:
        raw_inputs = [demand.reads.add_port(port, demand.fields) for port in raw_ports]
        schema_input = demand.reads.add_port(Port(settling, is_bulk=False))
        return partial(_convert, typing, raw_inputs, schema_input, demand.fields)

    return build


def _settle(typing: Typing, evidence_inputs: Sequence[int], task: Task) -> None:
    schema = typing.settle([bytes(block) for block in ports.read_blocks(task, evidence_inputs)])
    task.accepts_any_field = not schema.names
    ports.write_batch(task, 0, empty_batch(schema))


def _convert(
    typing: Typing, raw_inputs: Sequence[int], schema_input: int, fields: Fields, task: Task
) -> Stream:
    settled = ports.receive(schema_input, None, task).schema
    schema = subschema(settled, kept_fields(settled, fields))
    batches = (
        typing.convert(raw_fields(raw, schema.names), schema)
        for raw in ports.read_batches(task, raw_inputs)
    )
    return Stream(schema, rebatch(batches, task.workspace.batch_bytes))
