"""The arguments of `connect`, with the environment's defaults filled in."""

import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, TypeVar

from gridbatch.client.arguments import optional_count
from gridbatch.cluster.launch.node_options import parse_memory
from gridbatch.model.errors import UsageError
from gridbatch.model.units import parse_bytes, parse_bytes_per_second, parse_seconds
from gridbatch.net.addresses import split_address

T = TypeVar("T")
P = ParamSpec("P")
DEFAULT_DATA_DIR = ".gridbatch"


@dataclass(frozen=True)
class Settings:
    address: str | None
    """None for an embedded cluster."""
    data_dir: Path
    slots: int | None
    memory_bytes: int | None
    token: str | None
    link_bytes_per_second: float | None
    debug: bool
    shows_progress: bool
    batch_bytes: int | None
    http: str | None
    task_timeout_seconds: float | None
    is_shared: bool
    """An engine that this client has to start is one that others can join."""


def _settings(
    address: str | None = None,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    slots: int | None = None,
    memory: str | int | None = None,
    token: str | None = None,
    link_rate: str | float | None = None,
    debug: bool = False,
    progress: bool | None = None,
    batch_size: str | int | None = None,
    http: str | None = None,
    task_timeout: str | float | None = None,
    shared: bool | None = None,
) -> Settings:
    cluster = address or os.environ.get("GRIDBATCH_ADDRESS") or None
    embedded_only = {
        "data_dir": data_dir,
        "slots": slots,
        "memory": memory,
        "debug": debug,
        "shared": shared,
    }
    if shared and debug:
        raise UsageError("debug runs functions in this process, so its engine cannot be shared.")
    if cluster and (given := [name for name, value in embedded_only.items() if value]):
        origin = "" if address else ", which GRIDBATCH_ADDRESS names"
        raise UsageError(
            f"{given[0]} applies only to an embedded cluster, not to the one at {cluster}{origin}."
        )
    for name, value in (("address", cluster), ("http", http)):
        if value is not None:
            if not isinstance(value, str):
                raise UsageError(f"{name} must be text of the form 'HOST:PORT', not {value!r}.")
            split_address(value)
    return Settings(
        address=cluster,
        data_dir=Path(data_dir or os.environ.get("GRIDBATCH_DATA_DIR") or DEFAULT_DATA_DIR)
        .expanduser()
        .absolute(),
        slots=optional_count(slots, "slots", "connect"),
        memory_bytes=None if memory is None else parse_memory(memory),
        token=token,
        link_bytes_per_second=None if link_rate is None else parse_bytes_per_second(link_rate),
        debug=debug,
        shows_progress=(sys.stderr.isatty() or is_notebook()) and not debug
        if progress is None
        else progress,
        batch_bytes=None if batch_size is None else parse_bytes(batch_size),
        http=http,
        task_timeout_seconds=None if task_timeout is None else parse_seconds(task_timeout),
        is_shared=not (cluster or debug)
        and (_is_shared_by_default() if shared is None else shared),
    )


def _is_shared_by_default() -> bool:
    setting = os.environ.get("GRIDBATCH_SHARED", "")
    if setting not in ("", "0", "1"):
        raise UsageError(f"GRIDBATCH_SHARED must be 1 or 0, not {setting!r}.")
    return setting == "1"


_settings.__qualname__ = "connect"  # As Python's error for an unknown argument names it.


def _taking_arguments_of(
    parse: Callable[P, Settings],
) -> Callable[[Callable[[Settings], T]], Callable[P, T]]:
    def decorate(open_grid: Callable[[Settings], T]) -> Callable[P, T]:
        @functools.wraps(open_grid)
        def connect(*args: P.args, **kwargs: P.kwargs) -> T:
            return open_grid(parse(*args, **kwargs))

        vars(connect)["__wrapped__"] = parse  # So that `help` shows the real arguments.
        return connect

    return decorate


with_settings = _taking_arguments_of(_settings)
"""Gives both `connect` functions the one list of arguments."""


def is_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")
