"""What each role reserves of a Ray node's cores and memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from gridbatch.model.errors import UsageError
from gridbatch.model.units import MIB, format_bytes

_HEAD_RESOURCE = "node:__internal_head__"
_HEAD_ROLE_MEMORY_BYTES = 256 * MIB
_PROCESS_MEMORY_BYTES = 150 * MIB
"""What a worker, and each of its executors, may use beyond the memory for tasks."""


@dataclass(frozen=True)
class Share:
    cores: float
    memory_bytes: int

    def __str__(self) -> str:
        return f"{self.cores:g} CPU and {format_bytes(self.memory_bytes)} of memory"


@dataclass(frozen=True)
class RayNode:
    id: str
    host: str
    is_head: bool
    cores: int
    memory_bytes: int

    @classmethod
    def of(cls, listed: Mapping[str, Any]) -> Self:
        """From an entry of `ray.nodes()`."""
        resources = listed["Resources"]
        return cls(
            listed["NodeID"],
            listed["NodeManagerAddress"],
            _HEAD_RESOURCE in resources,
            int(resources.get("CPU", 0)),
            int(resources.get("memory", 0)),
        )

    def __str__(self) -> str:
        return f"Ray node {self.id[:8]} at {self.host}"

    @property
    def head_role_share(self) -> Share:
        """The name node and the master share one core, unless the worker would then have none."""
        return Share(
            0.5 if self.cores > 1 else 0, min(_HEAD_ROLE_MEMORY_BYTES, self.memory_bytes // 4)
        )

    def size_worker(self, slots: int | None, memory_bytes: int | None) -> tuple[int, int, Share]:
        """Return the slots and the memory for tasks of this node's worker, and what it reserves."""
        taken = self.head_role_share if self.is_head else Share(0, 0)
        free_cores = int(self.cores - 2 * taken.cores)
        free_bytes = self.memory_bytes - 2 * taken.memory_bytes
        slots = min(slots or free_cores, free_cores)
        memory_bytes = memory_bytes or free_bytes // 2
        if memory_bytes > free_bytes:
            raise UsageError(
                f"memory is {format_bytes(memory_bytes)}, but {self} has only"
                f" {format_bytes(free_bytes)} for a worker."
            )
        reserved_bytes = min(free_bytes, memory_bytes + (slots + 1) * _PROCESS_MEMORY_BYTES)
        return slots, memory_bytes, Share(slots, reserved_bytes)
