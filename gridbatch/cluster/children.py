"""Child Python processes that import what their parent can, and never outlive it."""

import os
import sys
import threading
from collections.abc import Callable

# Started with -P, so that a file in the working directory cannot shadow a standard module.
_BOOTSTRAP = """\
import importlib, sys
module, count, *rest = sys.argv[1:]
sys.path[:], sys.argv[:] = rest[: int(count)], [module, *rest[int(count) :]]
importlib.import_module(module).main()
"""


def child_command(module: str, *arguments: str) -> list[str]:
    """Return a command that calls `module.main()` with `arguments` as `sys.argv[1:]`.

    The child gets this process's import path, so it starts from a checkout or a one-file program
    too. The user's main script is not run again.
    """
    # An editable install's finder goes by a name that is not a path, so only "" is expanded.
    paths = [os.fspath(entry) or os.getcwd() for entry in sys.path]
    bootstrap = f"exec({_BOOTSTRAP!r})"  # One line in a process listing.
    return [sys.executable, "-P", "-c", bootstrap, module, str(len(paths)), *paths, *arguments]


def when_pipe_closes(descriptor: int, action: Callable[[], object]) -> None:
    """Run `action` in a thread once the parent closes its end of a pipe, as dying also does."""

    def watch() -> None:
        while os.read(descriptor, 1):
            pass
        action()

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()
