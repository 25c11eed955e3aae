"""Plain text: one record for each line."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.formats.reader import Piece, Reader, Reading, ReadSettings
from gridbatch.formats.text_blocks import Block, cut_text, read_blocks
from gridbatch.model.errors import UsageError


def lines_of(block: Block) -> pa.Array:
    """A block's lines, without their ends."""
    data = block.data
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = pc.split_pattern(pa.array([data]).view(pa.string()), "\n").values
    return lines[:-1] if data.endswith(b"\n") else lines


class TextReader(Reader):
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
