"""Counting distinct values in fixed memory: exactly while they are few, then by HyperLogLog."""

import math

import numpy as np

from gridbatch.columns.buffers import Numbers

_INDEX_BITS = 16
"""The standard error is 1.04 over the root of the number of registers, or 0.4%."""
_NUM_REGISTERS = 2**_INDEX_BITS
_RANK_BITS = 64 - _INDEX_BITS
_MAX_EXACT = 4096


class DistinctCount:
    """Takes well-mixed 64-bit hashes."""

    def __init__(self) -> None:
        self._hashes: Numbers = np.zeros(0, np.uint64)
        self._registers: Numbers | None = None

    def add(self, hashes: Numbers) -> None:
        if self._registers is None:
            hashes = np.sort(np.append(self._hashes, hashes))
            hashes = self._hashes = np.append(hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]])
            if len(hashes) <= _MAX_EXACT:
                return
            self._hashes, self._registers = hashes[:0].copy(), np.zeros(_NUM_REGISTERS, np.uint8)
        _, bit_lengths = np.frexp(hashes >> np.uint64(_INDEX_BITS))
        ranks = (_RANK_BITS + 1 - bit_lengths).astype(np.uint8)
        np.maximum.at(self._registers, hashes.astype(np.uint16), ranks)

    def state(self) -> bytes:
        return (self._hashes if self._registers is None else self._registers).tobytes()

    def merge(self, state: bytes) -> None:
        if len(state) < _NUM_REGISTERS:
            self.add(np.frombuffer(state, np.uint64))
        elif self._registers is None:
            self._registers = np.frombuffer(state, np.uint8).copy()
            self.add(self._hashes)
        else:
            np.maximum(self._registers, np.frombuffer(state, np.uint8), out=self._registers)

    def estimate(self) -> int:
        """By Ertl's improved estimator, which has no bias while many registers are still empty."""
        if self._registers is None:
            return len(self._hashes)
        shares = np.bincount(self._registers) / _NUM_REGISTERS
        powers = 2.0 ** np.arange(1, 64)
        for_empty = shares[0] + (shares[0] ** powers * powers / 2).sum()
        for_others = (shares[1:] / powers[: len(shares) - 1]).sum()
        return round(_NUM_REGISTERS / (2 * math.log(2) * float(for_empty + for_others)))
