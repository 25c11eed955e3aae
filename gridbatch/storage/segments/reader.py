"""Reading some fields of some of a segment's row groups."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gridbatch.columns.encodings import cheaper_type
from gridbatch.columns.ranges import ValueRange
from gridbatch.model.task import SegmentFile
from gridbatch.storage.segments.checksums import CheckedFile
from gridbatch.storage.segments.footer import footer_of
from gridbatch.storage.segments.stand_ins import restored

Types = Mapping[str, pa.DataType]
Columns = dict[str, pa.Array]
"""Of one length, each in its logical type or in the cheaper form of columns/encodings.py."""


class SegmentReader:
    def __init__(self, file: CheckedFile, types: Types, as_codes: Iterable[str]) -> None:
        self.footer = footer = footer_of(file)
        self._types = types
        self._coded = {
            name
            for name in as_codes
            if pa.types.is_dictionary(cheaper_type(types[name])) and footer.is_dictionary(name)
        }
        dictionaries = [footer.leaves[name][0] for name in self._coded]
        self._parquet = pq.ParquetReader()
        self._parquet.open(
            file, metadata=footer.parquet, read_dictionary=dictionaries, pre_buffer=False
        )

    def is_narrow(self, name: str) -> bool:
        """Whether each value comes as a number or a code."""
        kind = self._types[name]
        return name in self._coded or pa.types.is_primitive(kind) or pa.types.is_decimal(kind)

    def ranges(self, names: Sequence[str]) -> list[dict[str, ValueRange]]:
        return self.footer.ranges(names)

    def group_bytes(self, names: Iterable[str]) -> list[int]:
        """The size of these fields in each group, once decoded."""
        sizes = [self.footer.decoded_bytes[name] for name in names]
        return list(map(sum, zip(*sizes, strict=True)))

    def read(self, groups: Sequence[int], names: Sequence[str]) -> Columns:
        table = self._parquet.read_row_groups(groups, self._leaves(names), use_threads=False)
        arrays = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
        return self._restored(names, arrays)

    def read_pieces(
        self, groups: Sequence[int], names: Sequence[str], piece_rows: int
    ) -> Iterator[tuple[int, Columns]]:
        """Give each piece with its length. Only a single group is decoded a piece at a time."""
        num_rows = sum(self.footer.group_rows[group] for group in groups)
        if not names:
            yield from (
                (min(piece_rows, num_rows - at), {}) for at in range(0, num_rows, piece_rows)
            )
        elif len(groups) > 1 or piece_rows >= num_rows:
            yield num_rows, self.read(groups, names)
        else:
            leaves = self._leaves(names)
            for batch in self._parquet.iter_batches(piece_rows, groups, leaves, use_threads=False):
                yield batch.num_rows, self._restored(names, batch.columns)

    def _leaves(self, names: Sequence[str]) -> list[int]:
        return [leaf for name in names for leaf in self.footer.leaves[name]]

    def _restored(self, names: Sequence[str], arrays: Iterable[pa.Array]) -> Columns:
        return {n: restored(array, self._types[n]) for n, array in zip(names, arrays, strict=True)}


@contextlib.contextmanager
def open_segment(
    file: SegmentFile, types: Types, as_codes: Iterable[str] = ()
) -> Iterator[SegmentReader]:
    """`types` has the fields that may be read, by the names and types they were written with.

    Those in `as_codes` come as dictionaries if that is how they are stored.
    """
    with CheckedFile(Path(file.path), file.num_bytes) as checked:
        try:
            yield SegmentReader(checked, types, as_codes)
        except Exception as error:
            raise checked.failure or error from None
