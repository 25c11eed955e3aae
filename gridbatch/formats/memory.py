"""Data that a program holds or generates, set down once in a scratch file that tasks can read."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from gridbatch.columns.batching import cut, empty_batch, rebatch, wide_batch_bytes
from gridbatch.columns.blocks import decode_block, encode_block
from gridbatch.columns.foreign import open_arrow_stream
from gridbatch.columns.types.schemas import normalize_batch, normalize_schema, unify
from gridbatch.formats.reader import conform_selected
from gridbatch.formats.source import Source, Split, TypedSource
from gridbatch.model.errors import InputError, StorageError, UsageError
from gridbatch.model.ids import new_id
from gridbatch.model.units import MIB
from gridbatch.udf.results.building import batches_from_dicts

_BLOCK_BYTES = 2 * MIB


def arrow_batches(data: Any, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    """Normalised batches of anything with the Arrow stream interface. The first is empty."""
    if not hasattr(data, "__arrow_c_stream__"):
        raise UsageError(
            f"A {type(data).__name__} is not Arrow data. Give a pyarrow table or batch, or a"
            " pandas, Polars or DuckDB result; for dicts, use from_records()."
        )
    try:
        stream = open_arrow_stream(data)
        yield empty_batch(normalize_schema(stream.schema))
        for batch in stream:
            for piece in cut(batch, _block_bytes(stream.schema, batch_bytes)):
                yield normalize_batch(piece)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise InputError(f"The {type(data).__name__} cannot be read as Arrow: {error}") from error


def _block_bytes(schema: pa.Schema, least_bytes: int = _BLOCK_BYTES) -> int:
    # Half, since a task holds a whole block however little memory it has.
    return max(least_bytes, wide_batch_bytes(len(schema)) // 2)


def spool_arrow(data: Any, scratch_dir: Path) -> Source:
    batches = arrow_batches(data, _BLOCK_BYTES)
    schema = next(batches).schema
    return SpooledSource("from_arrow", rebatch(batches, _block_bytes(schema)), schema, scratch_dir)


def spool_records(iterable: Iterable[Any], scratch_dir: Path) -> Source:
    if not isinstance(iterable, Iterable):
        raise UsageError(f"from_records takes an iterable of dicts, not {type(iterable).__name__}.")
    batches = batches_from_dicts(iterable, _BLOCK_BYTES)
    return SpooledSource("from_records", batches, pa.schema([]), scratch_dir)


@contextlib.contextmanager
def _naming_disk_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"The scratch file {path} cannot be used: {error}") from error


class SpooledSource(TypedSource):
    schema: pa.Schema

    def __init__(
        self, description: str, batches: Iterable[pa.RecordBatch], schema: pa.Schema, folder: Path
    ) -> None:
        self.description, self.is_local, self.num_bytes = description, True, 0
        self._path = folder.absolute() / new_id()
        self._blocks: list[tuple[int, int]] = []
        """The offset and size of each."""
        with _naming_disk_errors(self._path):
            folder.mkdir(parents=True, exist_ok=True)
            self._path.touch()
        try:
            for batch in batches:
                if not batch.schema.equals(schema, check_metadata=True):
                    schema = unify([schema, batch.schema])
                block = encode_block(batch, compress=False)
                with _naming_disk_errors(self._path), self._path.open("ab") as file:
                    file.write(block)
                self._blocks.append((self.num_bytes, block.size))
                self.num_bytes += block.size
            self.schema = normalize_schema(schema)
        except BaseException:
            self._path.unlink()
            raise
        self.fields = tuple(self.schema.names)

    def splits(self, target_bytes: int) -> Sequence[Split]:
        by_number: dict[int, list[tuple[int, int]]] = {0: []}
        for offset, size in self._blocks:
            by_number.setdefault(offset // max(1, target_bytes), []).append((offset, size))
        return [tuple(blocks) for blocks in by_number.values()]

    def batches(
        self, split: Split, schema: pa.Schema, batch_bytes: int
    ) -> Iterator[pa.RecordBatch]:
        with _naming_disk_errors(self._path), pa.OSFile(str(self._path)) as file:
            for offset, size in split:
                file.seek(offset)
                batch = decode_block(file.read_buffer(size))
                yield from cut(conform_selected(batch, schema), batch_bytes)
