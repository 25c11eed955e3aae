"""Loading pickles that name gridbatch's classes by where an earlier release kept them."""

import io
import pickle
from typing import Any

# A stored partition function names the first two, and may use what the others define.
_MOVED_MODULES = {
    "gridbatch.ops.shipping": "gridbatch.udf.shipping.packing",
    "gridbatch.ops.local_modules": "gridbatch.udf.shipping.local_modules",
    "gridbatch.ops.expression": "gridbatch.expr.expression",
    "gridbatch.ops.nanoseconds": "gridbatch.columns.nanoseconds",
    "gridbatch.ops.records": "gridbatch.udf.records",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED_MODULES.get(module, module), name)


def load_pickle(pickled: bytes | memoryview) -> Any:
    return _Unpickler(io.BytesIO(pickled)).load()
