"""Bad rows: an error that names the first one, or a table of them all."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from gridbatch.columns.spill import Spool
from gridbatch.columns.stream import Workspace
from gridbatch.formats.source import REJECTS_SCHEMA
from gridbatch.model.errors import InputError
from gridbatch.model.units import MIB


class BadRows:
    def __init__(self, are_kept: bool) -> None:
        self.are_kept = are_kept
        self._pending: list[tuple[str, int, str, str]] = []
        self._spool = Spool(Workspace(8 * MIB, MIB, Path(tempfile.gettempdir())))

    def add(self, file: str, line: int, reason: str, text: bytes) -> None:
        if not self.are_kept:
            raise InputError(f"{file}, line {line}: {reason}")
        self._pending.append((file, line, reason, text.rstrip(b"\r\n").decode()))

    def end_block(self) -> None:
        """A block's faults are found kind by kind; this puts them in the order of their lines."""
        if self._pending:
            columns = zip(*sorted(self._pending), strict=True)
            self._spool.append(pa.record_batch(list(map(list, columns)), schema=REJECTS_SCHEMA))
            self._pending.clear()

    def batches(self) -> Iterator[pa.RecordBatch]:
        return self._spool.drain()
