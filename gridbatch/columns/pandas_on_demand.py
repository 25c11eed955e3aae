"""Keeps pyarrow from importing pandas only to ask whether a list is a pandas object.

That import takes longer than all of pyarrow's, in each process. Until someone has imported pandas
there are no pandas objects, so pyarrow is told that there is no pandas. It is told to look again as
soon as pandas is imported, or when it wants pandas for a value such as a time in nanoseconds.

Arrow's C++ looks for pandas only once, so it must not be refused, and still imports it in
`to_numpy`, `pyarrow.acero`, and wherever it infers a type: `pa.scalar(1)`, `pc.add(array, 1)`.
Give the type there, or use `constants` and `buffers`.
"""

import sys
import threading
from typing import Any

from pyarrow import lib


class _Watch:
    """A finder of modules that finds none."""

    def __init__(self, shim: Any) -> None:
        self.shim = shim
        self.refused_thread: int | None = threading.get_ident()

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            if threading.get_ident() == self.refused_thread:
                raise ModuleNotFoundError("pandas is not wanted yet", name=name)
            self.look_again()

    def look_again(self) -> None:
        if lib._pandas_api is not self.shim:
            self.shim.__init__()
            lib._pandas_api = self.shim


class _StandIn:
    """Takes the place of pyarrow's shim for the callers that want something of pandas."""

    def __init__(self, watch: _Watch) -> None:
        self._watch = watch

    def __getattr__(self, name: str) -> Any:
        if name != "is_data_frame":
            self._watch.look_again()
        return getattr(self._watch.shim, name)


def defer_pandas() -> None:
    if "pandas" in sys.modules or not hasattr(lib, "_pandas_api"):
        return
    watch = _Watch(lib._pandas_api)
    sys.meta_path.insert(0, watch)
    lib._pandas_api = _StandIn(watch)
    watch.shim.is_series(None)  # The shim tries the import once, and remembers how it went.
    watch.refused_thread = None
