"""Batches set aside to be read again: in memory while they are few, then on disk."""

import contextlib
import itertools
import uuid
import weakref
from collections.abc import Iterator
from typing import Self

import pyarrow as pa

from gridbatch.columns.batching import batch_size, detach
from gridbatch.columns.blocks import decode_block, encode_block
from gridbatch.columns.stream import Workspace
from gridbatch.model.errors import StorageError

_COLUMN_OVERHEAD_BYTES = 512


class Spool:
    """Gives back the batches that it was given, in order, as often as it is iterated."""

    def __init__(self, ws: Workspace, memory_bytes: int | None = None) -> None:
        """Hold at most `memory_bytes` in memory: by default a quarter of the workspace."""
        self.num_records = 0
        self.num_batches = 0
        self._counters = ws.counters
        self._room_bytes = ws.memory_bytes // 4 if memory_bytes is None else memory_bytes
        self._held: list[pa.RecordBatch] = []
        self._block_edges = [0]
        """Where each block of the file starts, and then its size."""
        self._path = ws.scratch_dir / f"spill-{uuid.uuid4().hex}"
        self._remove_file: weakref.finalize[..., Spool] | None = None

    def append(self, batch: pa.RecordBatch) -> None:
        self.num_records += batch.num_rows
        self.num_batches += 1
        self._room_bytes -= batch_size(batch) + _COLUMN_OVERHEAD_BYTES * (batch.num_columns + 1)
        if self._room_bytes >= 0:
            self._held.append(detach(batch))
            return
        if self._remove_file is None:
            self._remove_file = weakref.finalize(self, self._path.unlink, missing_ok=True)
        block = encode_block(batch, compress=False)
        # Opened each time, so that a sort with thousands of runs holds no descriptor for them.
        with self._naming_disk_errors(), self._path.open("ab") as file:
            file.write(block)
        self._block_edges.append(self._block_edges[-1] + block.size)
        self._counters.bytes_spilled += block.size

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from self._held
        if len(self._block_edges) > 1:
            with self._naming_disk_errors(), pa.OSFile(str(self._path)) as file:
                for start, stop in itertools.pairwise(self._block_edges):
                    yield decode_block(file.read_buffer(stop - start))

    def __getitem__(self, number: int) -> pa.RecordBatch:
        if number < len(self._held):
            return self._held[number]
        start, stop = (self._block_edges[number - len(self._held) + end] for end in (0, 1))
        with self._naming_disk_errors(), pa.OSFile(str(self._path)) as file:
            file.seek(start)
            return decode_block(file.read_buffer(stop - start))

    def drain(self) -> Iterator[pa.RecordBatch]:
        """Iterate for the last time, then close."""
        with self:
            yield from self

    def close(self) -> None:
        self._held, self._block_edges = [], [0]
        if self._remove_file is not None:
            self._remove_file()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _naming_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"Cannot spill to {self._path.parent}: {error}") from error
