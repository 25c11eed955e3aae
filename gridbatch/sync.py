"""The blocking interface: the async one without `await`. It also works inside a running loop."""

import importlib
from typing import TYPE_CHECKING

from gridbatch.client.connecting import loading
from gridbatch.client.settings import Settings, with_settings

if TYPE_CHECKING:
    from gridbatch.client.blocking import Grid, Job, Table, Writer

__all__ = ["Grid", "Job", "Table", "Writer", "connect"]


@with_settings
def connect(settings: Settings) -> "Grid":
    """Connect to the master at `address` or GRIDBATCH_ADDRESS, or start an embedded cluster."""
    with loading(settings):
        from gridbatch.client.blocking import Grid
        from gridbatch.client.session import Session

    session = Session(settings)
    try:
        session.start().block(session.open())
    except BaseException:
        session.close_now(went_well=False)
        raise
    return Grid(session)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("gridbatch.client.blocking"), name)


def __dir__() -> list[str]:
    return __all__
