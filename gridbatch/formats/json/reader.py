"""JSON Lines, and files that hold one array of objects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.formats.json import shapes as json_shapes
from gridbatch.formats.json.arrays import Elements, first_element_offset, read_elements
from gridbatch.formats.json.parsing import ArrowParser, Lines
from gridbatch.formats.reader import Piece, Reader, Reading, convert_columns
from gridbatch.formats.rejects import BadRows
from gridbatch.formats.text.blocks import Block, cut_text, read_blocks
from gridbatch.formats.text_types.parsing import apply_types, parse_declared
from gridbatch.formats.text_types.spelling import Spelling


class JsonReader(Reader):
    def cut(self, whole: Piece, target_bytes: int) -> list[Piece]:
        if whole.num_bytes > target_bytes and self._array_offset(whole) is not None:
            return [whole]
        return cut_text(whole, target_bytes, self.settings)

    def _array_offset(self, piece: Piece) -> int | None:
        is_whole = piece.start == 0 and piece.end is None
        encoding = self.settings.options.encoding
        return first_element_offset(piece.file, encoding) if is_whole else None

    def _blocks(self, piece: Piece, reading: Reading) -> Iterator[Lines]:
        encoding, offset = self.settings.options.encoding, self._array_offset(piece)
        if offset is None:
            for block in read_blocks(piece, encoding, reading.batch_bytes):
                yield _lines_of_block(block, reading.bad_rows)
        else:
            for elements in read_elements(piece.file, encoding, offset, reading.batch_bytes):
                yield _lines_of_elements(elements, reading.bad_rows)

    def read(self, piece: Piece, reading: Reading) -> Iterator[pa.RecordBatch]:
        # Every field is parsed, since only that can show which fields there are.
        parser = ArrowParser()
        for lines in self._blocks(piece, reading):
            batch = parser.parse(lines)
            if batch is None:
                batch = lines.decode()
            batch = self._with_declared_types(batch, lines)
            reading.bad_rows.end_block()
            if batch.num_rows:
                self._note_shapes(batch, reading.evidence)
                yield batch

    def _with_declared_types(self, batch: pa.RecordBatch, lines: Lines) -> pa.RecordBatch:
        declared, parsers = self.settings.declared_types, {}
        for at, (name, raw) in enumerate(zip(batch.schema.names, batch.columns, strict=True)):
            if name in declared:
                if raw.type == pa.binary() and not pa.types.is_nested(declared[name]):
                    # So that a misfit among values of mixed kinds is shown as text.
                    batch = batch.set_column(at, name, json_shapes.as_strings(raw))
                parse = partial(
                    parse_declared,
                    spelling=Spelling.for_json(self.settings.options, name),
                    may_drop_zeros=name in self.settings.types,
                )
                parsers[name] = partial(json_shapes.convert_raw, target=declared[name], parse=parse)
        return apply_types(batch, parsers, declared, lines.reject)

    def _note_shapes(self, batch: pa.RecordBatch, shapes: dict[str, Any]) -> None:
        declared = self.settings.declared_types
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            shape = None if name in declared else json_shapes.shape_of(column)
            shapes[name] = json_shapes.join_shapes(shapes.get(name), shape)

    def settle(self, evidence: Sequence[Mapping[str, Any]]) -> pa.Schema:
        shapes: Any = reduce(json_shapes.join_shapes, map(dict, evidence), {})  # type: ignore[arg-type]
        declared = self.settings.declared_types
        types = {
            name: declared.get(name, json_shapes.settled_type(s)) for name, s in shapes.items()
        }
        return pa.schema(types if types else self.settings.types)

    def convert(self, raw_batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        return convert_columns(
            raw_batch, schema, lambda raw, field: json_shapes.convert_raw(raw, field.type, pc.cast)
        )


def _lines_of_block(block: Block, bad_rows: BadRows) -> Lines:
    def refuse(number: int, text: str, reason: str) -> None:
        bad_rows.add(block.file.name, block.line_at(0) + number, reason, text.encode())

    return Lines(block, refuse, "In JSON Lines, each line is one whole object.")


def _lines_of_elements(elements: Elements, bad_rows: BadRows) -> Lines:
    def refuse(number: int, _: str, reason: str) -> None:
        line, written = elements.locate(number)
        bad_rows.add(elements.written.file.name, line, reason, written)

    block = replace(elements.written, data=elements.as_lines())
    return Lines(block, refuse, "Each element of the array is one object.")
