"""A batch as self-contained bytes: an Arrow IPC stream of its schema and itself."""

import pyarrow as pa


def encode_block(batch: pa.RecordBatch, compress: bool) -> pa.Buffer:
    # At its fastest ordinary level, Zstandard leaves little over half the bytes that LZ4 does.
    codec = pa.Codec("zstd", 1) if compress else None
    options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)

    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
            writer.write_batch(batch)

    if compress:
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
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(pa.py_buffer(data), options=options).read_next_batch()
