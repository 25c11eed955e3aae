"""Sizes, rates and durations as people write them."""

import re

from gridbatch.model.errors import UsageError

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES |= {"kib": KIB, "mib": MIB, "gib": GIB, "tib": 1024 * GIB}
_BITS = {"bit": 1 / 8, "kbit": 10**3 / 8, "mbit": 10**6 / 8, "gbit": 10**9 / 8}
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def _parse(text: str | float, units: dict[str, float], what: str, example: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", str(text).lower())
    if not match or match[2] not in units or float(match[1]) <= 0:
        raise UsageError(f"{text!r} is not a {what}: give a positive number such as {example!r}.")
    return float(match[1]) * units[match[2]]


def parse_bytes(size: str | int) -> int:
    return int(_parse(size, {**_BYTES}, "size", "2GiB"))


def parse_bytes_per_second(rate: str | float) -> float:
    """Read `250Mbit`, `250Mbit/s` or `30MiB/s`. A bare number is in bytes a second."""
    return _parse(str(rate).removesuffix("/s"), {**_BYTES, **_BITS}, "rate", "250Mbit")


def parse_seconds(duration: str | float) -> float:
    return _parse(duration, _SECONDS, "duration", "30s")


def format_bytes(num_bytes: float) -> str:
    for unit, size in (("TiB", 1024 * GIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if num_bytes >= size:
            return f"{num_bytes / size:.1f} {unit}"
    return f"{num_bytes:.0f} B"
