"""Looking for fixed texts within each value of a column.

Arrow searches value by value. Comparing the column's whole buffer at once is several times faster.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridbatch.columns.buffers import Flags, Numbers, as_arrow, null_flags, value_offsets

_BLOCK_BYTES = 2**18
_BYTES_TRIED_EVERYWHERE = 3
_SAMPLE_VALUES = 16
_SAMPLE_BYTES = 2**12
_MAX_PIECE_BYTES = 256
"""Each byte of a piece can take a pass over the buffer."""


def contains(texts: pa.Array, piece: str) -> pa.BooleanArray:
    if not can_search_for([piece]) or _is_common(texts[:_SAMPLE_VALUES], piece):
        return pc.match_substring(texts, piece)
    return contains_in_turn(texts, [piece])


def _is_common(sample: pa.Array, piece: str) -> bool:
    """Then Arrow is faster, as it stops at a value's first match."""
    return bool(pc.match_substring(sample, piece).true_count > len(sample) * 0.75)


def can_search_for(pieces: Sequence[str]) -> bool:
    return all(len(piece.encode()) <= _MAX_PIECE_BYTES for piece in pieces)


def contains_in_turn(
    texts: pa.Array, pieces: Sequence[str], skipped_bytes: tuple[int, int] = (0, 0)
) -> pa.BooleanArray:
    """Whether each piece occurs after the last, leaving out so many bytes at either end."""
    if not len(texts):
        return pa.nulls(0, pa.bool_())
    wanted = [piece.encode() for piece in pieces if piece]
    if len(wanted) > 1:
        # Only the values that have the longest piece are searched for the others.
        found = _found_in_turn(texts, [max(wanted, key=len)], skipped_bytes)
        if found.any():
            found[np.flatnonzero(found)] = _found_in_turn(
                texts.filter(as_arrow(found)), wanted, skipped_bytes
            )
    elif wanted:
        found = _found_in_turn(texts, wanted, skipped_bytes)
    else:
        found = np.diff(value_offsets(texts)) >= sum(skipped_bytes)
    return as_arrow(found, null_flags(texts) if texts.null_count else None)


def text_bytes(texts: pa.Array) -> tuple[Numbers, Numbers]:
    """The bytes of all values of a non-empty array, and where in them each begins."""
    offsets = value_offsets(texts)
    data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    return data[offsets[0] : offsets[-1]], offsets - offsets[0]


def _found_in_turn(texts: pa.Array, pieces: list[bytes], skipped_bytes: tuple[int, int]) -> Flags:
    data, offsets = text_bytes(texts)
    found = np.zeros(len(offsets) - 1, np.bool_)
    rows = np.arange(len(found))
    cursors, ends = offsets[:-1] + skipped_bytes[0], offsets[1:] - skipped_bytes[1]
    for piece in pieces:
        places = _places_of(piece, data)
        if len(places) * 2 < len(rows) == len(found):
            # Few values have the piece, so finding those is less work than trying each.
            rows = np.searchsorted(offsets, places.astype(offsets.dtype), "right") - 1
            cursors, ends = cursors[rows], ends[rows]
        cursors = np.append(places, len(data))[np.searchsorted(places, cursors)] + len(piece)
        kept = np.flatnonzero(cursors <= ends)
        rows, cursors, ends = rows[kept], cursors[kept], ends[kept]
        if not len(rows):
            break
    found[rows] = True
    return found


def _places_of(piece: bytes, data: Numbers) -> Numbers:
    """Every place where the piece begins, in order. Its rarest bytes are tried first."""
    counts = np.bincount(data[:_SAMPLE_BYTES], minlength=256)
    order = sorted(range(len(piece)), key=lambda n: counts[piece[n]])
    num_places = len(data) - len(piece) + 1
    blocks = [np.empty(0, np.int64)]
    for start in range(0, num_places, _BLOCK_BYTES):
        stop = min(start + _BLOCK_BYTES, num_places)
        is_match = data[start + order[0] : stop + order[0]] == piece[order[0]]
        for n in order[1:_BYTES_TRIED_EVERYWHERE]:
            is_match &= data[start + n : stop + n] == piece[n]
        blocks.append(np.flatnonzero(is_match) + start)
    places = np.concatenate(blocks)
    for n in order[_BYTES_TRIED_EVERYWHERE:]:
        places = places[data[n:].take(places) == piece[n]]
    return places
