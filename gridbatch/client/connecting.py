"""The async `connect`. Like the blocking one, it loads the rest of gridbatch when it is called."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from gridbatch.client.settings import Settings, with_settings
from gridbatch.cluster.machine import collector_paused, raise_file_limit
from gridbatch.cluster.worker.executor_launch import launch_ahead

if TYPE_CHECKING:
    from gridbatch.client.asynchronous import Grid


def loading(settings: Settings) -> AbstractContextManager[None]:
    """Goes around the slow imports, which an embedded cluster's executor makes meanwhile too."""
    raise_file_limit()  # First, so that executors inherit it.
    if settings.address is None and not (settings.debug or settings.is_shared):
        launch_ahead()
    return collector_paused()


@with_settings
def connect(settings: Settings) -> "Grid":
    """Connect to the master at `address` or GRIDBATCH_ADDRESS, or start an embedded cluster."""
    with loading(settings):
        from gridbatch.client.asynchronous import Grid
        from gridbatch.client.session import Session

    return Grid(Session(settings))
