"""What a segment's footer says of its row groups. docs/stored-formats.md has the format."""

import base64
import itertools
import json
import threading
from collections.abc import Mapping, Sequence

import msgpack
import pyarrow.parquet as pq
import xxhash

from gridbatch.columns.ranges import ValueRange
from gridbatch.storage.segments.checksums import CheckedFile
from gridbatch.storage.segments.statistics import pack, unpack

_DECODED_BYTES_KEY = b"gridbatch.decoded_bytes"
_RANGES_KEY = b"gridbatch.ranges"
_MAX_KEPT_WEIGHT = 12_000
"""In column chunks, of which each takes about a KiB once it is parsed."""
_OWN_WEIGHT = 8


def footer_entries(
    decoded_bytes: Sequence[Sequence[int]], ranges: Mapping[str, Sequence[ValueRange]]
) -> dict[bytes, bytes]:
    # Each field is packed by itself, so that a reader unpacks only those of its condition.
    packed = {name: pack([each[:3] for each in groups]) for name, groups in ranges.items()}
    return {
        _DECODED_BYTES_KEY: json.dumps(decoded_bytes, separators=(",", ":")).encode(),
        _RANGES_KEY: base64.b64encode(msgpack.packb(packed)),
    }


class Footer:
    def __init__(self, file: CheckedFile) -> None:
        reader = pq.ParquetReader()
        reader.open(file, pre_buffer=False)
        self.parquet = reader.metadata
        groups = map(self.parquet.row_group, range(self.parquet.num_row_groups))
        self.group_rows: list[int] = [group.num_rows for group in groups]
        self.group_starts = [0, *itertools.accumulate(self.group_rows)]
        """The position in the segment of each group's first record, and then the end."""
        self.leaves: dict[str, list[int]] = {}
        """Each field's Parquet columns. By name, Parquet would read "a.b" as a struct's field."""
        for leaf, path in enumerate(reader.column_paths):
            self.leaves.setdefault(path[0], []).append(leaf)
        entries = self.parquet.metadata
        by_field = zip(*json.loads(entries[_DECODED_BYTES_KEY]), strict=True)
        self.decoded_bytes: dict[str, Sequence[int]] = dict(zip(self.leaves, by_field, strict=True))
        """Each field's size in each group."""
        packed = entries.get(_RANGES_KEY)
        self._packed_ranges = msgpack.unpackb(base64.b64decode(packed)) if packed else {}
        self._is_dictionary: dict[str, bool] = {}
        self.weight = _OWN_WEIGHT + self.parquet.num_columns * (len(self.group_rows) + 1)

    def ranges(self, names: Sequence[str]) -> list[dict[str, ValueRange]]:
        """For each group, the ranges of those of the fields that have any."""
        known = {n: unpack(self._packed_ranges[n]) for n in names if n in self._packed_ranges}
        return [
            {
                name: ValueRange._make((*groups[group], num_rows, None))
                for name, groups in known.items()
            }
            for group, num_rows in enumerate(self.group_rows)
        ]

    def is_dictionary(self, name: str) -> bool:
        """Whether a text field is mostly codes. Parquet gives up on a dictionary that grows."""
        if name not in self._is_dictionary:
            groups = map(self.parquet.row_group, range(len(self.group_rows)))
            chunks = (group.column(self.leaves[name][0]) for group in groups)
            encoded_bytes = sum(chunk.total_uncompressed_size for chunk in chunks)
            self._is_dictionary[name] = 2 * encoded_bytes < sum(self.decoded_bytes[name])
        return self._is_dictionary[name]


class _RecentFooters:
    """Found by the checksums of the whole segment, so one that is kept can never be stale."""

    def __init__(self) -> None:
        self._footers: dict[bytes, Footer] = {}
        self._weight = 0
        self._lock = threading.Lock()

    def footer_of(self, file: CheckedFile) -> Footer:
        key = xxhash.xxh3_128_digest(file.digests)
        with self._lock:
            footer = self._footers.pop(key, None)
            if footer is None:
                footer = Footer(file)
                self._weight += footer.weight
            self._footers[key] = footer
            while self._weight > _MAX_KEPT_WEIGHT:
                self._weight -= self._footers.pop(next(iter(self._footers))).weight
            return footer


footer_of = _RecentFooters().footer_of
