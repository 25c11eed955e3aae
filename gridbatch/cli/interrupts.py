"""Ending the command on Ctrl-C or SIGTERM: tidily, and with nothing printed."""

import _thread
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_CLEAN_UP_SECONDS = 3


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Leave by way of every `finally`, so that the job is cancelled and no half export is left."""
    status, patient_until, was_swallowed = 0, 0.0, False

    def unwind(number: int, _: object) -> None:
        nonlocal status, patient_until, was_swallowed
        if not status:
            status, patient_until = 128 + number, time.monotonic() + _CLEAN_UP_SECONDS
            sys.unraisablehook = notice_swallowed
            # Code that is cut short at any line may complain in any way, and none of it is news.
            sys.stderr = open(os.devnull, "w", errors="ignore")  # noqa: SIM115
        elif time.monotonic() > patient_until:
            os._exit(status)
        elif not was_swallowed:
            return  # Wrappers such as `timeout` deliver one Ctrl-C twice.
        was_swallowed = False
        sys.exit(status)

    def notice_swallowed(unraisable: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finalizer. Another thread signals once that is over."""
        nonlocal was_swallowed
        if unraisable.exc_type is SystemExit:
            was_swallowed = True
            _thread.start_new_thread(os.kill, (os.getpid(), status - 128))

    for number in _SIGNALS:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        if status:
            sys.exit(status)  # An import that is interrupted may raise an error of its own.
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
