"""Everything that sets up one node, as plain values that can be sent to another process."""

import enum
from dataclasses import dataclass, field
from typing import Any

from gridbatch.model.errors import UsageError
from gridbatch.model.units import KIB, parse_bytes, parse_bytes_per_second

DEFAULT_MASTER = "127.0.0.1:7400"
DEFAULT_NAMENODE = "127.0.0.1:7401"
DEFAULT_HTTP = "127.0.0.1:7480"
ANY_LOOPBACK_PORT = "127.0.0.1:0"


class Role(enum.StrEnum):
    NAMENODE = "namenode"
    MASTER = "master"
    WORKER = "worker"


@dataclass(frozen=True)
class NodeOptions:
    role: Role
    data_dir: str
    listen: str = ANY_LOOPBACK_PORT
    advertise: str | None = None
    link_bytes_per_second: float | None = None
    peer_bytes_per_second: dict[str, float] = field(default_factory=dict)
    resumes_work: bool = True
    """False where no client or job can have outlived the node, as in an embedded cluster."""

    # The name node's.
    chunks: int | None = None
    replicas: int | None = None
    dead_after_seconds: float = 30.0
    recovers: bool = False
    accepts_loss: bool = False

    # The master's.
    namenode: str = DEFAULT_NAMENODE
    backup_tasks: bool = True

    # A worker's.
    master: str = DEFAULT_MASTER
    slots: int | None = None
    memory_bytes: int | None = None
    rack: str | None = None
    debug: bool = False

    def __post_init__(self) -> None:
        for name in ("chunks", "replicas", "slots"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))


def check_count(name: str, value: object, least: int = 1) -> None:
    if type(value) is not int or value < least:
        raise UsageError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def parse_memory(memory: str | int) -> int:
    num_bytes = parse_bytes(memory)
    if num_bytes < KIB:
        raise UsageError(f"A memory of {memory!r} is {num_bytes} bytes. Give a unit, as in '2GiB'.")
    return num_bytes


def worker_options(
    slots: int | None, memory: str | int | None, link_rate: str | float | None
) -> dict[str, Any]:
    """Return the fields of `NodeOptions` for those of a user's arguments that are given."""
    options = {
        "slots": slots,
        "memory_bytes": None if memory is None else parse_memory(memory),
        "link_bytes_per_second": None if link_rate is None else parse_bytes_per_second(link_rate),
    }
    return {name: value for name, value in options.items() if value is not None}
