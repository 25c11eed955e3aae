"""Plain text: one record for each line."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gridbatch.formats.reader import Piece, Reader, Reading, ReadSettings
from gridbatch.formats.text.blocks import Block, cut_text, line_ends, read_blocks
from gridbatch.model.errors import UsageError


def lines_of(block: Block) -> pa.Array:
    """A block's lines, without their ends."""
    data = block.data
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    ends = line_ends(data if data.endswith(b"\n") else data + b"\n")
    offsets = np.zeros(len(ends) + 1, np.int32)
    offsets[1:] = ends - np.arange(1, len(offsets))
    texts = pa.py_buffer(data.replace(b"\n", b""))
    return pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), texts)


class TextReader(Reader):
    is_cheap_to_reread = True

    def __init__(self, settings: ReadSettings) -> None:
        super().__init__(settings)
        self.fields = ("line",)
        self.schema = pa.schema({"line": pa.string()})
        if settings.types.get("line", pa.string()) != pa.string():
            raise UsageError("The field 'line' of a text file is always a string.")

    def cut(self, whole: Piece, target_bytes: int) -> list[Piece]:
        return cut_text(whole, target_bytes, self.settings)

    def read(self, piece: Piece, reading: Reading) -> Iterator[pa.RecordBatch]:
        for block in read_blocks(piece, self.settings.options.encoding, reading.batch_bytes):
            yield pa.record_batch([lines_of(block)], schema=self.schema)
