"""From the arguments of `read` to a source."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from gridbatch.columns.types.schemas import as_schema
from gridbatch.formats.csv.reader import CsvReader
from gridbatch.formats.file_source import FileSource
from gridbatch.formats.json.reader import JsonReader
from gridbatch.formats.options import CUSTOM, READ_OPTIONS, parse_options
from gridbatch.formats.parquet.reader import ParquetReader
from gridbatch.formats.paths.endings import FORMATS, format_named
from gridbatch.formats.paths.files import InputFile, find_files, unpacked
from gridbatch.formats.reader import Reader, ReadSettings
from gridbatch.formats.source import Source
from gridbatch.formats.text.reader import TextReader
from gridbatch.formats.user_reader import UserReader
from gridbatch.model.errors import InputError, UsageError


def open_source(
    paths: Any,
    *,
    format: Any = None,
    types: Mapping[str, Any] | pa.Schema | None = None,
    file_field: str | None = None,
    scratch_dir: Path,
    table_types: pa.Schema | None = None,
    keep_rejects: bool = False,
    named_fields: Iterable[str] = (),
    **options: Any,
) -> Source:
    """List the files and look at the start of each. They must not change until they are read."""
    if file_field is not None and not (isinstance(file_field, str) and file_field):
        raise UsageError(f"file_field={file_field!r} is not valid: give a name for the field.")
    format_name = None if format is None else _name_of(format)
    only_compression = {"compression": options.get("compression")}
    compression = parse_options(only_compression, CUSTOM, READ_OPTIONS).compression
    files: list[InputFile] = []
    for path in listed_paths(paths):
        if isinstance(path, InputFile):
            files.append(replace(path, compression=compression or path.compression))
        else:
            files += find_files(path, scratch_dir, compression)
    if format_name != CUSTOM:
        files = [member for file in files for member in unpacked(file)]
    format_name = format_name or _common_format(files)
    if format_name == "parquet" and (packed := next((f for f in files if f.compression), None)):
        raise InputError(
            f"{packed.name} is Parquet inside {packed.compression}, where its parts cannot be"
            " reached. Unpack it first."
        )
    settings = ReadSettings(
        parse_options(options, format_name, READ_OPTIONS),
        {field.name: field.type for field in as_schema({} if types is None else types)},
        {field.name: field.type for field in table_types or () if field.type != pa.null()},
        keep_rejects,
        frozenset(named_fields),
    )
    reader: Reader
    if format_name in ("csv", "tsv"):
        reader = CsvReader(settings, "\t" if format_name == "tsv" else ",")
    elif format_name == CUSTOM:
        reader = UserReader(settings, format)
    elif format_name == "jsonl":
        reader = JsonReader(settings)
    else:
        reader = ParquetReader(settings) if format_name == "parquet" else TextReader(settings)
    return FileSource(reader, files, file_field)


def _name_of(format: Any) -> str:
    if isinstance(format, str):
        return format_named(format)
    if isinstance(format, type) or not callable(getattr(format, "read", None)):
        raise UsageError(
            f"format={format!r} is not valid: give one of {', '.join(FORMATS)}, or an object with"
            " a method read(file)."
        )
    return CUSTOM


def listed_paths(paths: Any) -> list[str | InputFile]:
    """Files that have been found already can stand among the paths."""
    is_several = isinstance(paths, Iterable) and not isinstance(paths, str | bytes | io.IOBase)
    given = list(paths) if is_several else [paths]
    if not given:
        raise InputError("There is nothing to read: the list of paths is empty.")
    for path in given:
        if not isinstance(path, str | os.PathLike | InputFile):
            raise UsageError(f"read takes paths, not the {type(path).__name__} {path!r:.80}.")
    return [path if isinstance(path, InputFile) else os.fspath(path) for path in given]


def _common_format(files: Sequence[InputFile]) -> str:
    example_by_format: dict[str, str] = {}
    for file in files:
        name = file.format_name
        if name is None:
            raise InputError(
                f"The format of {file.name} cannot be told from its ending. Give format= (one of"
                f" {', '.join(FORMATS)}), or a glob such as '*.csv' that leaves the file out."
            )
        example_by_format.setdefault("csv" if name == "tsv" else name, file.name)
    if len(example_by_format) > 1:
        raise InputError(
            f"The files are of different formats: {' and '.join(example_by_format.values())}."
            " Choose some with a glob such as '*.csv', or read each kind and union them."
        )
    return next(iter(example_by_format))
