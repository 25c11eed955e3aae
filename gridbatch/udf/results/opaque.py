"""Any Python values as a column, for their way between the tasks of one job."""

import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import pyarrow as pa

from gridbatch.model.errors import JobError
from gridbatch.model.tracebacks import brief

OPAQUE = pa.large_binary()


def _dump(value: object, operator: str) -> bytes:
    try:
        # Two or three times as fast as even a reused cloudpickle.Pickler, which is
        # needed for classes from the user's script.
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        try:
            return bytes(cloudpickle.dumps(value))
        except Exception as error:
            raise JobError(
                f"{operator}: the value {brief(value)} cannot be sent to another task: {error}"
            ) from error


def pickled_size(values: Sequence[object]) -> int:
    return len(_dump(values, "mapreduce"))


def to_opaque(values: Sequence[object], operator: str) -> pa.Array:
    return pa.array([_dump(value, operator) for value in values], OPAQUE)


def from_opaque(column: pa.Array) -> list[Any]:
    return list(map(pickle.loads, column.to_pylist()))
