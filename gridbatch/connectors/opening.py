"""The one place where a path, a URI or another system's table becomes an input or an output."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gridbatch.columns.types.schemas import as_schema
from gridbatch.connectors import spreadsheets
from gridbatch.connectors.databases.address import is_database_uri, split_fragment
from gridbatch.connectors.databases.reading import DatabaseInput
from gridbatch.connectors.databases.writing import DatabaseOutput
from gridbatch.connectors.external import ExternalInput, ExternalOutput, Opening
from gridbatch.connectors.lakes.delta import DeltaInput
from gridbatch.connectors.lakes.delta_writing import DeltaOutput
from gridbatch.connectors.lakes.iceberg import CATALOG_PREFIX, METADATA_ENDING, IcebergInput
from gridbatch.connectors.lakes.iceberg_writing import IcebergOutput
from gridbatch.formats.opening import listed_paths, open_source
from gridbatch.formats.options import READ_OPTIONS, Options, parse_options
from gridbatch.formats.paths.files import InputFile, find_files
from gridbatch.formats.paths.locations import Location
from gridbatch.formats.paths.table_folders import TableFolderError
from gridbatch.formats.reader import ReadSettings
from gridbatch.formats.source import Source
from gridbatch.model.errors import InputError, UsageError

_SPREADSHEET_FORMATS = ("excel", *(ending[1:] for ending in spreadsheets.ENDINGS))
_SHEET_IN_PATH = re.compile(rf"(.*?\.(?:{'|'.join(_SPREADSHEET_FORMATS)}))#(.+)", re.IGNORECASE)
_TABLE_FORMATS = ("delta", "iceberg")
_ABOUT_TEXT = ("compression", "encoding", "delimiter", "quote", "escape", "dialect", "comment")
_SHEET_OPTIONS = {
    "a spreadsheet": [name for name in READ_OPTIONS["csv"] if name not in _ABOUT_TEXT],
    **READ_OPTIONS,
}


def input_named(path: object) -> ExternalInput | None:
    """The table that a text stands for, if it is not a path of files."""
    if isinstance(path, ExternalInput):
        return path
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if is_database_uri(text):
        return DatabaseInput.named(text)
    if text.startswith(CATALOG_PREFIX) and not os.path.exists(text):
        return IcebergInput(text)
    return None


def output_named(
    path: object, format: object, mode: Any, partition_by: Sequence[str], on: Sequence[str] | None
) -> ExternalOutput | None:
    """Likewise. `on` is the key of an upsert."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if is_database_uri(text):
        output: ExternalOutput = DatabaseOutput(*split_fragment(text), mode, on)
    elif text.startswith(CATALOG_PREFIX):
        output = IcebergOutput(text, "append" if mode == "create" else mode)
    elif text and _is_named(format, ["delta"]):
        return DeltaOutput(Location.of(text), mode, partition_by)
    else:
        return None
    if format is not None or partition_by:
        raise UsageError("A database's or a catalog's table takes no format= or partition_by=.")
    return output


def open_input(
    paths: Any,
    *,
    scratch_dir: Path,
    job_dir: Path | None,
    format: Any = None,
    version: int | None = None,
    sheet: str | None = None,
    **options: Any,
) -> Source:
    """`open_source`, for tables and spreadsheets too. `job_dir` is as in `Opening`."""
    found, named_sheet = find_input(paths, format, scratch_dir)
    sheet = named_sheet or sheet
    if isinstance(found, DeltaInput):
        found = DeltaInput(found.location, version)
    elif version is not None:
        raise UsageError("version= is for a Delta table.")
    if isinstance(found, list) and _are_spreadsheets(found, format):
        return _open_sheets(found, sheet, scratch_dir, options)
    if sheet is not None:
        raise UsageError("sheet= is for a spreadsheet.")
    if isinstance(found, list):
        return open_source(found, scratch_dir=scratch_dir, format=format, **options)
    if format is not None and not _is_named(format, _TABLE_FORMATS):
        raise UsageError(f"format={format!r} is for files, not for a table of another system.")
    return found.open(Opening(_table_settings(options), job_dir))


def find_input(
    paths: Any, format: Any, scratch_dir: Path
) -> tuple[ExternalInput | list[InputFile], str | None]:
    """Return the table or the files, and any sheet that is named as in `book.xlsx#Sheet`."""
    if table := input_named(paths):
        return table, None
    listed, sheet = listed_paths(paths), None
    only = listed[0] if len(listed) == 1 and isinstance(listed[0], str) else None
    if only is None and (_is_named(format, _TABLE_FORMATS) or any(map(input_named, listed))):
        raise UsageError("A table of another system is read by itself. For several, union them.")
    if only is not None:
        if table := input_named(only):
            return table, None
        if _is_named(format, ["delta"]):
            return DeltaInput(Location.of(only)), None
        if _is_named(format, ["iceberg"]) or (format is None and only.endswith(METADATA_ENDING)):
            return IcebergInput(only), None
        if (named := _SHEET_IN_PATH.fullmatch(only)) and not os.path.exists(only):
            listed, sheet = [named[1]], named[2]
    files: list[InputFile] = []
    try:
        for path in listed:
            files += [path] if isinstance(path, InputFile) else find_files(path, scratch_dir, None)
    except TableFolderError as error:
        if only is not None and format is None and error.delta_table == Location.of(only):
            return DeltaInput(Location.of(only)), None
        raise
    return files, sheet


def options_taken(
    found: ExternalInput | list[InputFile], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Leave out the options that are meant for another kind of input."""
    if isinstance(found, ExternalInput):
        taken = ("types", "version") if isinstance(found, DeltaInput) else ("types",)
        return {name: value for name, value in options.items() if name in taken}
    others = _ABOUT_TEXT if _are_spreadsheets(found, options.get("format")) else ("sheet",)
    return {name: value for name, value in options.items() if name not in ("version", *others)}


def _is_named(format: object, names: Sequence[str]) -> bool:
    return isinstance(format, str) and format.lower().lstrip(".") in names


def _are_spreadsheets(files: Sequence[InputFile], format: object) -> bool:
    if format is not None:
        return _is_named(format, _SPREADSHEET_FORMATS)
    examples = {file.name.lower().endswith(spreadsheets.ENDINGS): file.name for file in files}
    if len(examples) > 1:
        raise InputError(
            f"The files are of different formats: {' and '.join(examples.values())}."
            " Choose some with a glob such as '*.xlsx', or read each kind and union them."
        )
    return True in examples


def _own_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the user gave, and that not every file takes."""
    shared = ("types", "file_field", "table_types", "keep_rejects", "named_fields")
    return {name: value for name, value in options.items() if name not in shared}


def _open_sheets(
    files: Sequence[InputFile], sheet: object, scratch_dir: Path, options: Mapping[str, Any]
) -> Source:
    if not isinstance(sheet, str | None):
        raise UsageError(f"sheet={sheet!r} is not valid: give the sheet's name.")
    parsed = parse_options(_own_options(options), "a spreadsheet", _SHEET_OPTIONS)
    copies = [spreadsheets.as_csv(file, sheet, parsed, scratch_dir) for file in files]
    return open_source(copies, scratch_dir=scratch_dir, format="csv", delimiter=",", **options)


def _table_settings(options: Mapping[str, Any]) -> ReadSettings:
    for_files = {"file_field": options.get("file_field"), "rejects": options.get("keep_rejects")}
    for name, value in (_own_options(options) | for_files).items():
        if value is not None and not (name == "rejects" and value is False):
            raise UsageError(f"{name}= is for files. A table of another system takes only types=.")
    given = as_schema(options.get("types") or {})
    return ReadSettings(Options(), {field.name: field.type for field in given}, {}, False)
