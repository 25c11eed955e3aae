"""gridbatch's warnings, and how one travels from where it is noticed to the user's own call.

Work runs in executors and on the client's background thread, where Python's filters would name
the wrong line, and `-W error` would stop the wrong thread. So it is collected there, as data.
"""

import contextlib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from gridbatch.model.values import value


class GridBatchWarning(UserWarning):
    """A call did what is documented, but likely not what was meant."""


class InputWarning(GridBatchWarning):
    """An input was read as documented, but looks as if something else was meant."""


_CLASSES = {each.__name__: each for each in (GridBatchWarning, InputWarning)}
_OWN_MODULES = ("gridbatch", "contextlib")


@value
class Notice:
    """A warning as plain data."""

    kind: str
    message: str
    cause: str
    """Of a job's notices with one cause, the user gets the first."""


class Notices:
    """The first notice of each cause."""

    def __init__(self, notices: Iterable[Notice] = ()) -> None:
        self._by_cause: dict[str, Notice] = {}
        self._num_passed_on = 0
        for notice in notices:
            self.add(notice)

    def __iter__(self) -> Iterator[Notice]:
        return iter(list(self._by_cause.values()))

    def add(self, notice: Notice) -> None:
        self._by_cause.setdefault(notice.cause, notice)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Take what `warn` is given in this block, and in asyncio's tasks and threads under it."""
        token = _collector.set(self)
        try:
            yield
        finally:
            _collector.reset(token)

    @contextlib.contextmanager
    def passed_on(self) -> Iterator[None]:
        """After the block, pass on those that are new. They may explain an error, not hide it."""
        try:
            yield
        except Exception:
            with contextlib.suppress(GridBatchWarning):
                self._pass_on_new()
            raise
        self._pass_on_new()

    def _pass_on_new(self) -> None:
        new = list(self)[self._num_passed_on :]
        self._num_passed_on += len(new)
        pass_on(new)


_collector: ContextVar[Notices | None] = ContextVar("collector", default=None)


def warn(warning: GridBatchWarning, cause: str | None = None) -> None:
    """Warn the user, from a task, an action or a builder. The cause defaults to the message."""
    pass_on([Notice(type(warning).__name__, str(warning), cause or str(warning))])


def pass_on(notices: Iterable[Notice]) -> None:
    collector = _collector.get()
    for notice in notices:
        if collector is None:
            warnings.warn(notice.message, _CLASSES[notice.kind], stacklevel=_users_stack_level())
        else:
            collector.add(notice)


def _users_stack_level() -> int:
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _OWN_MODULES:
        level, frame = level + 1, frame.f_back
    return level
