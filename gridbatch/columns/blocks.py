"""A batch as self-contained bytes: an Arrow IPC stream of its schema and itself."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from gridbatch.columns.batching import concatenate
from gridbatch.model.units import KIB

_FEW_RECORDS = 64
_TINY_BYTES = 64 * KIB
_BLOCK_OVERHEAD_BYTES = 512
_PLAIN = pa.ipc.IpcWriteOptions(use_threads=False)
# At its fastest ordinary level, Zstandard leaves little over half the bytes that LZ4 does.
_COMPRESSED = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


def encode_block(batch: pa.RecordBatch, compress: bool) -> pa.Buffer:
    def write(sink: pa.NativeFile) -> None:
        options = _COMPRESSED if compress else _PLAIN
        with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
            writer.write_batch(batch)

    if compress or batch.num_rows < _FEW_RECORDS:
        growing = pa.BufferOutputStream()
        write(growing)
        return growing.getvalue()
    # A dry run copies nothing, and saves a growing buffer from being moved again and again.
    counter = pa.MockOutputStream()
    write(counter)
    block = pa.allocate_buffer(counter.size())
    write(pa.FixedSizeBufferWriter(block))
    return block


def decode_block(data: bytes | memoryview | pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.py_buffer(data), options=_READING).read_next_batch()


def join_tiny(decoded: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join runs of tiny blocks, at far less cost for each than `rebatch` has."""
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for batch in decoded:
        size = batch.get_total_buffer_size() + _BLOCK_OVERHEAD_BYTES
        if waiting and (waiting_bytes + size > _TINY_BYTES or batch.schema != waiting[0].schema):
            yield concatenate(waiting)
            waiting, waiting_bytes = [], 0
        if size > _TINY_BYTES:
            yield batch
        else:
            waiting.append(batch)
            waiting_bytes += size
    if waiting:
        yield concatenate(waiting)
