"""Holding records to rules: failing on the first that breaks one, or setting those apart."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gridbatch.columns.batching import gather
from gridbatch.columns.buffers import Flags, as_flags, null_flags
from gridbatch.columns.nesting import names_flagged
from gridbatch.columns.stream import Stream
from gridbatch.expr.bound import Bound
from gridbatch.expr.evaluate import evaluate
from gridbatch.model.errors import CheckError
from gridbatch.udf.function import show_arguments
from gridbatch.udf.records import to_records

FAILED = pa.field("_failed", pa.list_(pa.string()))
Rules = Sequence[tuple[str, Bound]]
UNIQUE = "unique"
"""The name of the rule that no key repeats."""


def enforce(stream: Stream, rules: Rules, schema: pa.Schema, unique: Sequence[str]) -> Stream:
    """Give the fields of `schema`. A reader that stops early leaves the batches open."""

    def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
        broken, records = _broken(batch, rules), batch.select(schema.names)
        if broken:
            name = min(broken, key=lambda name: broken[name].argmax())
            record = show_arguments(to_records(records.slice(broken[name].argmax(), 1)))
            fault = f"{dict(rules)[name]} is false"
            if unique and name == UNIQUE:
                fault = f"another record has the same {', '.join(map(repr, unique))}"
            raise CheckError(f"check: the rule {name!r} failed: {fault}. The record is {record}")
        return records

    return Stream(schema, map(checked, stream.batches))


def sift(stream: Stream, rules: Rules, schema: pa.Schema, keeps_bad: bool) -> Stream:
    """The records that break no rule, or else the others, with FAILED last."""

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in stream.batches:
            broken = _broken(batch, rules)
            is_bad = np.any([np.zeros(len(batch), np.bool_), *broken.values()], axis=0)
            rows = np.flatnonzero(is_bad == keeps_bad)
            if keeps_bad:
                names = names_flagged({n: flags[rows] for n, flags in broken.items()}, len(rows))
                yield gather(batch.select(schema.names[:-1]), rows).append_column(FAILED, names)
            else:
                yield gather(batch.select(schema.names), rows)

    return Stream(schema, batches())


def _broken(batch: pa.RecordBatch, rules: Rules) -> dict[str, Flags]:
    """For each rule that some record breaks, which do. A null breaks none."""
    results = ((name, evaluate(rule, batch, "check").cast(pa.bool_())) for name, rule in rules)
    return {name: ~(as_flags(r) | null_flags(r)) for name, r in results if r.false_count}
