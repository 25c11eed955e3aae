"""Warning of a module's variable that the user's program has changed.

A module travels as its source, so workers have the values that importing it gives. Only a worker
knows those, so the client sends a digest of each variable that the job's functions may read.
"""

import contextlib
import datetime
import decimal
import enum
import importlib
import numbers
import pathlib
import re
import sys
import weakref
from collections.abc import Collection, Iterable
from types import FunctionType, ModuleType, SimpleNamespace

import numpy as np
from xxhash import xxh3_64_intdigest

from gridbatch.model.warnings import GridBatchWarning, warn
from gridbatch.udf.reach import Reach
from gridbatch.udf.shipping.local_modules import is_local_path

Variable = tuple[str, str, int | None]
"""A module's name, the variable's name, and the digest of its value."""

_MOST_ITEMS = 100_000
"""A container with more, in it or under it, counts by its length alone."""
_SHOWN_WHOLE = (
    *(str, bytes, numbers.Number, decimal.Decimal, enum.Enum, pathlib.PurePath, re.Pattern, range),
    *(datetime.date, datetime.time, datetime.timedelta),
)
_first_digests: weakref.WeakKeyDictionary[ModuleType, dict[str, int | None]]
_first_digests = weakref.WeakKeyDictionary()
"""From before any job's functions could change this executor's copies."""


def variables_read(roots: Iterable[object], modules: Collection[str]) -> tuple[Variable, ...]:
    return tuple(
        (module, name, _digest(sys.modules[module], name))
        for module, name in sorted(Reach(roots).variables)
        if module in modules and module in sys.modules and not name.startswith("__")
        if not isinstance(vars(sys.modules[module]).get(name), ModuleType)
    )


def warn_of_changes(variables: Iterable[Variable]) -> None:
    for module_name, name, digest in variables:
        # If the module is really needed, the function that imports it reports this.
        with contextlib.suppress(Exception):
            module = importlib.import_module(module_name)
            known = _first_digests.setdefault(module, {})
            if name not in known:
                known[name] = _digest(module, name)
            if known[name] != digest:
                warn(
                    GridBatchWarning(
                        f"{module_name}.{name} has another value in this program than on the"
                        f" workers, which import {module_name} from its source. Pass the value to"
                        " the function, as with functools.partial, or set it inside the function."
                    )
                )


def _digest(module: ModuleType, name: str) -> int | None:
    if name not in vars(module):
        return None
    return xxh3_64_intdigest(_text(vars(module)[name], _MOST_ITEMS).encode(errors="replace"))


def _text(value: object, most_items: int) -> str:
    """The same in any process. Of what libraries keep in their own objects, it says nothing."""
    if isinstance(value, _SHOWN_WHOLE):
        return repr(value)
    if isinstance(value, FunctionType):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return str(xxh3_64_intdigest(value.tobytes()))
    items = _items(value)
    share = most_items // max(2, len(items))
    parts = [_text(item, share) for item in items] if share else [str(len(items))]
    if not isinstance(value, list | tuple):
        parts.sort()  # A set, and a dict that is made from one, has another order in each process.
    kind = value if isinstance(value, type) else type(value)
    return f"{kind.__qualname__}({','.join(parts)})"


def _items(value: object) -> Collection[object]:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    kind = value if isinstance(value, type) else type(value)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if kind is not SimpleNamespace and not (file and is_local_path(file)):
        return ()
    attributes = {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
    attributes |= getattr(value, "__dict__", {})
    return [item for item in attributes.items() if not item[0].startswith("__")]
