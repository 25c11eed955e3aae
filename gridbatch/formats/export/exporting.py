"""Writing a table out, to one file or to a folder with a file for each chunk."""

import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from gridbatch.columns.batching import cut
from gridbatch.formats.export.destinations import Destination, StreamDestination, is_stream
from gridbatch.formats.export.in_s3 import S3Destination
from gridbatch.formats.export.on_disk import DiskDestination
from gridbatch.formats.export.partitions import file_schema, runs_by_folder
from gridbatch.formats.export.writers import (
    CsvWriter,
    FileWriter,
    JsonWriter,
    ParquetWriter,
    TextWriter,
)
from gridbatch.formats.options import CUSTOM, WRITE_OPTIONS, Options, parse_options
from gridbatch.formats.paths.endings import (
    FORMATS,
    compression_of,
    ending_for,
    format_named,
    format_of,
)
from gridbatch.formats.paths.locations import Location
from gridbatch.model.errors import ExportError, GridBatchError, UsageError
from gridbatch.model.units import MIB
from gridbatch.model.values import value

_RENDER_BYTES = 4 * MIB


@value
class ExportPlan:
    """What files to make. It can be sent to the workers."""

    path: str
    is_folder: bool
    format_name: str
    user_writer: Any
    options: Options
    compression: str | None
    """Of the whole file. Parquet compresses inside instead."""
    partition_by: Sequence[str]
    """The records of one folder must come together."""


def open_export(
    path: str | os.PathLike[str], schema: pa.Schema, *, format: Any = None, **options: Any
) -> "Export":
    return Export(*plan_export(path, format, options), schema)


def plan_export(
    given_path: str | os.PathLike[str],
    format: Any,
    given: dict[str, Any],
    partition_by: Sequence[str] = (),
    mode: object = "create",
) -> tuple[ExportPlan, Destination]:
    """Check all that can be known before the job runs. Nothing is written yet."""
    if not isinstance(given_path, str | os.PathLike):
        raise UsageError(f"write takes a path, not {given_path!r:.80}.")
    path = os.fspath(given_path)
    location = None if is_stream(path) else Location.of(path)
    if mode not in ("create", "replace"):
        raise UsageError(
            f"mode={mode!r} is not valid for files: give 'create' or 'replace'. A table that is"
            " added to needs format='delta'."
        )
    is_folder = path.endswith("/") or not (
        location is None or format_of(path) or compression_of(path)
    )
    if format is None:
        name = "parquet" if is_folder else format_of(path) or "csv"
    elif isinstance(format, str):
        name = format_named(format)
    elif callable(getattr(format, "open", None)) and not isinstance(format, type):
        name = CUSTOM
        is_folder = is_folder and not os.path.splitext(path)[1]
    else:
        raise UsageError(
            f"format={format!r} is not valid: give one of {', '.join(FORMATS)}, or an object with"
            " a method open(file, schema)."
        )
    if partition_by and not is_folder:
        raise not_a_folder("partition_by=", path)
    options = parse_options(given, name, WRITE_OPTIONS)
    by_ending = None if is_folder else compression_of(path)
    compression = options.compression or by_ending
    if name == "parquet":
        if by_ending or compression == "bz2":
            raise UsageError("Parquet is compressed inside: give compression='zstd' or 'gzip'.")
        compression = None
    elif compression != by_ending and not (is_folder or location is None):
        raise UsageError(f"The ending of {path} does not match compression={compression!r}.")
    plan = ExportPlan(path, is_folder, name, format, options, compression, partition_by)
    with writing(path):
        if location is None:
            return plan, StreamDestination(path)
        if location.s3:
            return plan, S3Destination(location, location.s3, is_folder, mode == "replace")
        return plan, DiskDestination(location, is_folder, mode == "replace")


def not_a_folder(option: str, path: str) -> UsageError:
    return UsageError(
        f"{option} writes a folder, but {path} is one file. Give a name without an ending, and"
        " format= for the files in it."
    )


@contextlib.contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except (GridBatchError, BrokenPipeError):
        raise  # A closed pipe is for the command line to take quietly.
    except Exception as error:
        cause = error if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
        raise ExportError(f"{path} cannot be written: {cause}") from error


class _BorrowedFile(io.BufferedIOBase):
    """What a writer gets: closing it leaves the real file open, to be synced."""

    def __init__(self, file: Any) -> None:
        self._file, self._position = file, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        num_bytes = memoryview(data).nbytes
        if self._file is not None:
            self._file.write(data)
        self._position += num_bytes
        return num_bytes

    def tell(self) -> int:
        return self._position

    def disconnect(self) -> None:
        """Drop all that a writer still has to say, so that it cannot finish off a failed file."""
        self._file = None


class Export:
    """Any failure aborts it. Until `commit`, nothing shows at its path."""

    def __init__(
        self, plan: ExportPlan, destination: Destination, schema: pa.Schema, first_chunk: int = 0
    ) -> None:
        self._plan, self._destination, self._whole_schema = plan, destination, schema
        self._chunk, self._folder = first_chunk, ""
        self._is_fresh = True
        self._is_over = self._has_files = False
        self._file = _BorrowedFile(None)
        self._writer: FileWriter | None = None
        self._closing = contextlib.ExitStack()
        with self._aborting_on_error():
            self._schema = file_schema(schema, plan.partition_by)
            if not plan.partition_by:
                self._start_file()

    def start_chunk(self) -> None:
        """In a folder, what is written next goes to a file of its own."""
        with self._aborting_on_error():
            if self._plan.is_folder and not self._is_fresh:
                self._finish_file()
                self._chunk += 1
                if not self._plan.partition_by:
                    self._start_file()
            self._is_fresh = False

    def write(self, batch: pa.RecordBatch) -> None:
        self._is_fresh = False
        keys = self._plan.partition_by
        with self._aborting_on_error():
            if batch.num_rows and not batch.num_columns and self._plan.format_name != "jsonl":
                raise ExportError(f"{self._plan.path} cannot be written: the table has no fields.")
            for folder, run in runs_by_folder(batch, keys) if keys else [("", batch)]:
                if self._writer is None or folder != self._folder:
                    self._finish_file()
                    self._folder = folder
                    self._start_file()
                assert self._writer is not None
                for piece in cut(run, _RENDER_BYTES):
                    self._writer.write(piece)

    def commit(self, *, needs_file: bool = True) -> None:
        """With `needs_file`, no records make one file with all the fields, which reads back."""
        with self._aborting_on_error():
            if needs_file and not self._has_files:
                self._schema = self._whole_schema
                self._start_file()
            self._finish_file()
            self._destination.publish()
        self._is_over = True

    def abort(self) -> None:
        """Safe to call at any time. After `commit` it does nothing."""
        if self._is_over:
            return
        self._is_over = True
        self._file.disconnect()
        # The error that led here matters more than any met in clearing up.
        with contextlib.suppress(Exception):
            self._closing.close()
        with contextlib.suppress(OSError):
            self._destination.discard()

    @contextlib.contextmanager
    def _aborting_on_error(self) -> Iterator[None]:
        if self._is_over:
            raise ExportError(f"The export to {self._plan.path} has already ended.")
        try:
            with writing(self._plan.path):
                yield
        except BaseException:
            self.abort()
            raise

    def _start_file(self) -> None:
        plan = self._plan
        ending = ending_for(plan.format_name, plan.compression)
        # Enough digits that the order of the names is the order of the chunks.
        name = f"{self._folder}part-{self._chunk:06d}{ending}"
        self._has_files = True
        file = self._file = _BorrowedFile(self._destination.open_file(name))
        if plan.compression:
            compressor = pa.CompressedOutputStream(file, plan.compression)
            file = _BorrowedFile(self._closing.enter_context(compressor))
        self._writer = self._new_writer(file)
        self._closing.callback(self._writer.close)

    def _new_writer(self, file: io.BufferedIOBase) -> FileWriter:
        plan, name = self._plan, self._plan.format_name
        if name == CUSTOM:
            writer: FileWriter = plan.user_writer.open(file, self._schema)
            return writer
        if name == "parquet":
            return ParquetWriter(file, self._schema, plan.options)
        if name == "jsonl":
            return JsonWriter(file)
        if name == "text":
            return TextWriter(file, self._schema)
        return CsvWriter(file, self._schema, plan.options, "\t" if name == "tsv" else ",")

    def _finish_file(self) -> None:
        if self._writer is not None:
            self._writer = None
            self._closing.close()
            self._destination.finish_file()
