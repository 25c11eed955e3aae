"""Writing the benchmark's files."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bench.peers.inputs import Inputs
from bench.scans import manifest_batches, scan_batches

_KINDS = {
    "string": pa.types.is_string,
    "int64": pa.types.is_integer,
    "float64": pa.types.is_floating,
    "timestamp": pa.types.is_timestamp,
}
_RECORD_BYTES = 100
_VOCABULARY_WORDS = 100_000
_WORDS_IN_A_LINE = 10
_STEP_LINES = 250_000


def write_scans_and_manifest(inputs: Inputs, num_records: int, key_kind: str) -> None:
    _write_csv(Path(inputs.scans), scan_batches(num_records, key_kind))
    _write_csv(Path(inputs.manifest), manifest_batches(num_records, key_kind))


def write_texts(inputs: Inputs, num_records: int) -> None:
    """Random 100-byte records, and half as many lines of words with a Zipf distribution."""
    random = np.random.default_rng(0)
    with open(inputs.records, "wb") as file:
        for count in _steps(num_records):
            letters = random.integers(ord("0"), ord("z") + 1, (count, _RECORD_BYTES), np.uint8)
            letters[:, -1] = ord("\n")
            file.write(letters)
    lengths = random.integers(2, 11, _VOCABULARY_WORDS)
    letters = random.integers(ord("a"), ord("z") + 1, lengths.sum(), np.uint8)
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    vocabulary = pa.StringArray.from_buffers(len(lengths), *map(pa.py_buffer, (offsets, letters)))
    weights = 1 / np.arange(1, _VOCABULARY_WORDS + 1)
    with open(inputs.prose, "wb") as file:
        for count in _steps(num_records // 2):
            picks = random.choice(len(weights), count * _WORDS_IN_A_LINE, p=weights / weights.sum())
            starts = np.arange(count + 1, dtype=np.int32) * _WORDS_IN_A_LINE
            lines = pc.binary_join(pa.ListArray.from_arrays(starts, vocabulary.take(picks)), " ")
            options = csv.WriteOptions(include_header=False, quoting_style="none")
            csv.write_csv(pa.table({"line": lines}), file, options)


def _steps(num_lines: int) -> list[int]:
    return [min(_STEP_LINES, num_lines - start) for start in range(0, num_lines, _STEP_LINES)]


def _write_csv(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    first = next(batches)
    options = csv.WriteOptions(quoting_style="none", quoting_header="none")
    with csv.CSVWriter(path, first.schema, write_options=options) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
    kinds = (
        f"{field.name} {kind}\n"
        for field in first.schema
        for kind, matches in _KINDS.items()
        if matches(field.type)
    )
    path.with_suffix(".types").write_text("".join(kinds))
