"""Lines of JSON as raw batches.

Arrow parses each block that it can read exactly. Python's decoder, six times slower, gets the rest:
Arrow rounds long numbers, refuses a field of mixed kinds, and cannot go on after a bad line.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from gridbatch.columns.buffers import as_flags
from gridbatch.formats.json import shapes as json_shapes
from gridbatch.formats.reader import batch_of, single_batch
from gridbatch.formats.text.blocks import Block
from gridbatch.formats.text.reader import lines_of
from gridbatch.formats.text_types.inference import (
    MAX_EXACT_INTEGER,
    exceeds_floats,
    survive_as_floats,
)
from gridbatch.formats.text_types.spelling import all_of, matching

_MAX_DEPTH = 48
_RISKY_NUMBER = r"[:,\[]\s*-?([\d.]{17}|[\d.]+[eE]-\d{3})"


class Lines:
    """The lines of a block that are not blank."""

    def __init__(self, block: Block, refuse: Callable[[int, str, str], None], rule: str) -> None:
        """`refuse` takes a line's place in the block, its text and its fault."""
        self.block, self._refuse, self._rule = block, refuse, rule
        self.texts = lines_of(block)
        is_filled = pc.and_(
            pc.invert(pc.ascii_is_space(self.texts)), pc.binary_length(self.texts).cast(pa.bool_())
        )
        self._line_of_row = np.flatnonzero(as_flags(is_filled))

    def are_objects(self, num_objects: int) -> bool:
        """Arrow also takes objects that share a line or span several."""
        if num_objects != len(self._line_of_row):
            return False
        return num_objects == _count_braced(self.texts) or num_objects == _count_braced(
            pc.ascii_trim_whitespace(self.texts)
        )

    def reject(self, row: int, reason: str) -> None:
        line = int(self._line_of_row[row])
        self._refuse(line, self.texts[line].as_py(), reason)

    def decode(self) -> pa.RecordBatch:
        texts = self.texts.to_pylist()
        records, bad = [], []
        for row, line in enumerate(self._line_of_row.tolist()):
            try:
                records.append(_decode_record(texts[line]))
            except ValueError as error:
                self.reject(row, f"{error} {self._rule}")
                bad.append(row)
        self._line_of_row = np.delete(self._line_of_row, bad)
        names = dict.fromkeys(name for record in records for name in record)
        columns = {
            name: json_shapes.build_array([record.get(name) for record in records])
            for name in names
        }
        return batch_of(columns, len(records))


def _count_braced(texts: pa.Array) -> int:
    return pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}")).true_count


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(members)
    if len(unique) < len(members):
        keys = [key for key, _ in members]
        raise ValueError(f"the key {max(unique, key=keys.count)!r} is repeated.")
    return unique


_DECODER = json.JSONDecoder(
    parse_int=json_shapes.parse_integer,
    parse_float=json_shapes.parse_float,
    object_pairs_hook=_without_repeats,
)


def _decode_record(text: str) -> dict[str, Any]:
    too_deep = ValueError(f"values are nested more than {_MAX_DEPTH} deep.")
    try:
        record = _DECODER.decode(text)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(record, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        if text.lstrip().startswith("["):
            raise ValueError("this begins an array.") from None
        raise ValueError(f"invalid JSON at column {error.colno}: {_cause(error)}.") from None
    except UnicodeEncodeError:
        raise ValueError("a string holds half of a surrogate pair.") from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(record, dict):
        raise ValueError(f"this is {'an array' if isinstance(record, list) else 'a bare value'}.")
    if text.count("{") + text.count("[") > _MAX_DEPTH and _is_deeper(record, _MAX_DEPTH):
        raise too_deep
    return record


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if rest.startswith("```"):
        return "this is a Markdown fence"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "a trailing comma"
    if not rest:
        return "the object is cut short, or goes on in the next line"
    return f"{error.msg.removesuffix(' at')}, at {rest[:20]!r}"


def _is_deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_deeper(item, depth - 1) for item in inner)


class ArrowParser:
    """Starts each block from the types of the last, which saves parsing dates twice."""

    def __init__(self) -> None:
        self._last_schema: pa.Schema | None = None

    def parse(self, lines: Lines) -> pa.RecordBatch | None:
        """Return None unless the result is certain to be exact."""
        data = lines.block.data
        table = None if self._last_schema is None else self._parse(data, self._last_schema)
        if table is None:
            table = self._parse(data, None)
        if table is None or any(_depth(kind) >= _MAX_DEPTH for kind in table.schema.types):
            return None
        schema = pa.schema([field.with_type(_without_times(field.type)) for field in table.schema])
        if schema != table.schema:
            table = self._parse(data, schema)
        if table is None or not lines.are_objects(table.num_rows):
            return None
        batch = single_batch(table)
        self._last_schema = batch.schema
        floats = [leaf for column in batch.columns for leaf in _float_leaves(column)]
        return batch if not floats or _floats_are_exact(floats, lines.texts) else None

    def _parse(self, data: bytes, schema: pa.Schema | None) -> pa.Table | None:
        try:
            return arrow_json.read_json(
                pa.BufferReader(data),
                arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                arrow_json.ParseOptions(explicit_schema=schema),
            )
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None


def _depth(kind: pa.DataType) -> int:
    depth, level = 0, [kind]
    while level := [outer.field(at).type for outer in level for at in range(outer.num_fields)]:
        depth += 1
    return depth


def _without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow takes strings that look like times for times, and drops their zones."""
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _without_times(field.type) for field in kind})
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _float_leaves(array: pa.Array) -> Iterator[pa.Array]:
    if array.type == pa.float64():
        yield array
    elif pa.types.is_list(array.type):
        yield from _float_leaves(array.flatten())
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _float_leaves(child)


def _floats_are_exact(floats: Sequence[pa.Array], lines: pa.Array) -> bool:
    """Arrow rounds long numbers without a word, so those in the text are looked at themselves."""
    if any(exceeds_floats(leaf, MAX_EXACT_INTEGER - 1) for leaf in floats):
        return False
    risky = lines.filter(pc.match_substring_regex(lines, _RISKY_NUMBER))
    for mark in ":[]}":
        risky = pc.replace_substring(risky, mark, ",")
    tokens = pc.ascii_trim_whitespace(pc.split_pattern(risky, ",").flatten())
    fractions = tokens.filter(matching(tokens, r"-?\d+(\.\d+|(\.\d+)?[eE][-+]?\d+)"))
    return all_of(survive_as_floats(fractions))
