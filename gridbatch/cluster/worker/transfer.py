"""Moving one part of many attempts' outputs from the worker that has them, in one stream."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

import aiofiles

from gridbatch.execution.output_file import (
    Block,
    DamagedOutputError,
    PartFile,
    PartReader,
    check_block,
    damaged_output,
    index_bytes,
)
from gridbatch.model.values import value
from gridbatch.net.channel import PIECE_BYTES, Channel
from gridbatch.net.messages import Message

_BYTES_PER_DISK_CALL = 4 * PIECE_BYTES


@value
class FetchPart(Message):
    job: str
    epoch: int
    attempts: tuple[int, ...]
    part: int
    shares_disk: bool = False
    """The reader can open the files itself."""


@value
class PartFiles(Message):
    files: tuple[PartFile, ...]


@value
class PartIndex(Message):
    """The blocks follow back to back, cut into pieces without regard to their ends."""

    blocks: tuple[tuple[tuple[int, int], ...], ...]
    """For each attempt, the size and the checksum of each block."""


@value
class PartPiece(Message):
    pass


@value
class OutputsMissing(Message):
    attempts: tuple[int, ...]


async def send_part(channel: Channel, files: Sequence[PartFile]) -> None:
    readers, missing = await asyncio.to_thread(_open_all, files)
    if missing:
        await channel.send(OutputsMissing(missing))
        return
    index = PartIndex(tuple(tuple(block[1:] for block in reader.blocks) for reader in readers))
    await channel.send(index)
    buffers, remaining = _read_all(readers), _total_bytes(index)
    while remaining:
        buffer = memoryview(await asyncio.to_thread(next, buffers))
        remaining -= len(buffer)
        for start in range(0, len(buffer), PIECE_BYTES):
            await channel.send(PartPiece(), buffer[start : start + PIECE_BYTES])


async def receive_file(channel: Channel, path: Path) -> int:
    """Write an output file whose part i is what attempt i sent, and return its blocks' size.

    The blocks keep the checksums that their producer gave them, and their reader checks those.
    """
    index = await _receive_index(channel)
    parts: list[list[Block]] = []
    offset = 0
    for blocks in index.blocks:
        parts.append([])
        for num_bytes, checksum in blocks:
            parts[-1].append(Block(offset, num_bytes, checksum))
            offset += num_bytes
    async with aiofiles.open(path, "wb") as file:
        buffer, remaining = bytearray(), offset
        while remaining:
            _, piece = await channel.receive(PartPiece)
            remaining -= len(piece)
            buffer += piece
            if len(buffer) >= _BYTES_PER_DISK_CALL:
                await file.write(buffer)
                buffer = bytearray()
        await file.write(buffer + index_bytes(parts, offset))
    return offset


async def receive_blocks(
    channel: Channel, attempts: Sequence[int]
) -> AsyncIterator[tuple[int, int, bytes]]:
    """Yield each checked block, after its attempt's position and its own within that attempt."""
    index, rest = await _receive_index(channel), memoryview(b"")
    for position, (attempt, blocks) in enumerate(zip(attempts, index.blocks, strict=True)):
        for number, (num_bytes, checksum) in enumerate(blocks):
            pieces, missing_bytes = [], num_bytes
            while missing_bytes:
                rest = rest or memoryview((await channel.receive(PartPiece))[1])
                pieces.append(rest[:missing_bytes])
                rest, missing_bytes = rest[missing_bytes:], missing_bytes - len(pieces[-1])
            yield position, number, check_block(attempt, b"".join(pieces), checksum)


async def read_blocks_in_place(channel: Channel) -> AsyncIterator[tuple[int, int, bytes]]:
    """As `receive_blocks`, for a request that `shares_disk`."""
    answer, _ = await channel.receive((PartFiles, OutputsMissing))
    if isinstance(answer, OutputsMissing):
        raise damaged_output(answer.attempts, "the worker no longer has it")
    blocks = (
        (position, number, block)
        for position, file in enumerate(answer.files)
        for number, block in enumerate(PartReader(file))
    )
    while some := await asyncio.to_thread(_next_blocks, blocks):
        for each in some:
            yield each


def _next_blocks(blocks: Iterator[tuple[int, int, bytes]]) -> list[tuple[int, int, bytes]]:
    some, room_bytes = [], _BYTES_PER_DISK_CALL
    while room_bytes > 0 and (each := next(blocks, None)):
        some.append(each)
        room_bytes -= len(each[2])
    return some


async def _receive_index(channel: Channel) -> PartIndex:
    answer, _ = await channel.receive((PartIndex, OutputsMissing))
    if isinstance(answer, OutputsMissing):
        raise damaged_output(answer.attempts, "the worker no longer has it")
    return answer


def _total_bytes(index: PartIndex) -> int:
    return sum(num_bytes for blocks in index.blocks for num_bytes, _ in blocks)


def _open_all(files: Sequence[PartFile]) -> tuple[list[PartReader], tuple[int, ...]]:
    readers, missing = [], []
    for file in files:
        try:
            readers.append(PartReader(file))
        except DamagedOutputError:
            missing.append(file.attempt)
    return readers, tuple(missing)


def _read_all(readers: Sequence[PartReader]) -> Iterator[bytearray]:
    buffer = bytearray()
    for reader in readers:
        for offset, num_bytes, _ in reader.blocks:
            for start in range(0, num_bytes, _BYTES_PER_DISK_CALL):
                buffer += reader.read(offset + start, min(_BYTES_PER_DISK_CALL, num_bytes - start))
                if len(buffer) >= _BYTES_PER_DISK_CALL:
                    yield buffer
                    buffer = bytearray()
    yield buffer
