"""Leaves whose records are in the plan itself."""

from dataclasses import dataclass

import pyarrow as pa

from gridbatch.plan.arrangement import listed
from gridbatch.plan.logical.node import frozen
from gridbatch.plan.logical.sources import Leaf


@dataclass(frozen=True, eq=False)
class Constants:
    batch: pa.RecordBatch


@frozen
class Generated(Leaf):
    records: Constants | range
    """A range gives one field."""
    default_chunks: int

    @property
    def num_records(self) -> int:
        return len(self.records if isinstance(self.records, range) else self.records.batch)

    @property
    def details(self) -> str:
        return f"{self.num_records} of {listed(self.names)}"
