"""What backing up and restoring share: copying files a few at a time, and telling of it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from gridbatch.storage.namenode.rows import SegmentRow

_FILES_AT_ONCE = 4

OnProgress = Callable[[int, int], None]
"""Gets the number of files that are done, and of all."""


@dataclass(frozen=True)
class Summary:
    tables: tuple[str, ...]
    num_bytes: int
    num_bytes_copied: int
    made_at_us: int


async def copy_each(
    files: Sequence[SegmentRow],
    copy: Callable[[SegmentRow], Awaitable[None]],
    on_progress: OnProgress,
) -> None:
    waiting, num_done = iter(files), 0

    async def work() -> None:
        nonlocal num_done
        for file in waiting:
            await copy(file)
            num_done += 1
            on_progress(num_done, len(files))

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_FILES_AT_ONCE):
                tasks.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
