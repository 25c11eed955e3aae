"""From the paths that a user gives to the files that they stand for."""

import contextlib
import fnmatch
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from gridbatch.formats.paths.endings import compression_of
from gridbatch.formats.paths.locations import (
    STANDARD_STREAM,
    STARTED_MARKER,
    SUCCESS_MARKER,
    Location,
)
from gridbatch.model.errors import InputError, did_you_mean
from gridbatch.model.ids import new_id

_GLOB_CHARACTER = re.compile(r"[*?\[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TYPICAL_COMPRESSION_RATIO = 5


@dataclass(frozen=True)
class InputFile:
    location: Location
    name: str
    """What messages and `file_field` call it."""
    num_bytes: int
    modified_ns: int | None
    compression: str | None
    folder_values: tuple[tuple[str, str | None], ...] = ()
    """From the `key=value` folders on the way to it."""
    is_from_pipe: bool = False

    @property
    def decoded_bytes(self) -> int:
        return self.num_bytes * (_TYPICAL_COMPRESSION_RATIO if self.compression else 1)

    def open(self) -> pa.NativeFile:
        """Open it decompressed. Only a file that is not compressed can seek."""
        info = self.location.info()
        if info.type == fs.FileType.NotFound:
            raise InputError(f"{self.name} no longer exists.")
        # Offsets worked out on other contents would cut records in two. S3's listings give finer
        # times than its other answers, so there only the size can be compared.
        if info.size != self.num_bytes or (
            self.location.s3 is None and info.mtime_ns != self.modified_ns
        ):
            raise InputError(f"{self.name} changed while it was being read.")
        file = self.location.filesystem.open_input_file(self.location.path)
        return pa.CompressedInputStream(file, self.compression) if self.compression else file


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure of the disk, the network or a decoder into an error that names the file."""
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise InputError(f"{name} cannot be read: {error}") from error


def is_pipe(path: str) -> bool:
    """Standard input, or anything else that can be read only once."""
    if path == STANDARD_STREAM:
        return True
    location = Location.of(path)
    with reading(path):
        return location.s3 is None and location.info().type == fs.FileType.Unknown


def find_files(path: str, scratch_dir: Path, compression: str | None) -> list[InputFile]:
    """List the files of one path, folder, glob or pipe, in the order in which they are read."""
    with reading(path):
        if path == STANDARD_STREAM:
            return [_spool(sys.stdin.buffer, "standard input", scratch_dir, compression)]
        location = Location.of(path)
        info = location.info()
        if info.type == fs.FileType.Unknown:
            with open(location.path, "rb") as pipe:
                return [_spool(pipe, path, scratch_dir, compression or compression_of(path))]
        # A name that exists is taken as it stands, whatever characters are in it.
        if info.type != fs.FileType.NotFound:
            root, found = location.path, list(_walk(location, info))
            problem = "is a folder with no files to read."
        elif _GLOB_CHARACTER.search(path):
            root, found = _glob(location)
            problem = "matches no file."
        else:
            raise InputError(f"{path} does not exist.{_similar_name(location)}")
    if not found:
        raise InputError(f"{path} {problem}")
    unique = {info.path: info for info in found}
    return [
        InputFile(
            location.at(file_path),
            str(location.at(file_path)) if location.s3 else os.path.normpath(file_path),
            unique[file_path].size,
            unique[file_path].mtime_ns,
            compression or compression_of(file_path),
            _folder_values(file_path.removeprefix(root)),
        )
        for file_path in sorted(unique, key=lambda name: name.split("/"))
    ]


def _spool(pipe: BinaryIO, name: str, scratch_dir: Path, compression: str | None) -> InputFile:
    scratch_dir.mkdir(parents=True, exist_ok=True)
    location = Location.of(scratch_dir / new_id())
    with open(location.path, "wb") as copy:
        shutil.copyfileobj(pipe, copy)
    info = location.info()
    return InputFile(location, name, info.size, info.mtime_ns, compression, is_from_pipe=True)


def _similar_name(location: Location) -> str:
    folder, name = os.path.split(location.path)
    can_list = location.s3 is None and os.path.isdir(folder)
    return did_you_mean(name, os.listdir(folder)) if can_list else ""


def _is_hidden(info: fs.FileInfo) -> bool:
    name: str = info.base_name
    is_hive_folder = "=" in name and info.type == fs.FileType.Directory
    return name.startswith((".", "~$")) or (name.startswith("_") and not is_hive_folder)


def _children(location: Location, folder: str) -> list[fs.FileInfo]:
    if location.s3 is None and os.path.islink(folder):
        above = Path(os.path.normpath(folder)).parents
        if any(os.path.samefile(folder, parent) for parent in above):
            raise InputError(f"{folder} links to a folder above it, so files would be read again.")
    selector = fs.FileSelector(folder or "/", allow_not_found=True)
    children: list[fs.FileInfo] = location.filesystem.get_file_info(selector)
    names = {child.base_name for child in children}
    if STARTED_MARKER in names and SUCCESS_MARKER not in names:
        raise InputError(
            f"{location.at(folder)} is an export that has not finished: it has no {SUCCESS_MARKER}."
        )
    return children


def _walk(location: Location, info: fs.FileInfo) -> Iterator[fs.FileInfo]:
    if info.type == fs.FileType.Directory:
        for child in _children(location, info.path):
            if not _is_hidden(child):
                yield from _walk(location, child)
    elif info.type == fs.FileType.File:
        yield info
    else:
        raise InputError(f"{location.at(info.path)} is a broken link, or not a regular file.")


def _glob(location: Location) -> tuple[str, list[fs.FileInfo]]:
    """Return the folder that the pattern starts from, and the files that it matches."""
    root, *patterns = location.path.split("/")
    while len(patterns) > 1 and (
        not _GLOB_CHARACTER.search(patterns[0])
        or location.at(f"{root}/{patterns[0]}").info().type == fs.FileType.Directory
    ):
        root += "/" + patterns.pop(0)
    return root, list(_matches(location, location.at(root or "/").info(), patterns))


def _matches(
    location: Location, info: fs.FileInfo, patterns: Sequence[str]
) -> Iterator[fs.FileInfo]:
    if not patterns:
        yield from _walk(location, info)
    elif info.type == fs.FileType.Directory:
        pattern, *rest = patterns
        if pattern == "**":
            yield from _matches(location, info, rest)
        for child in _children(location, info.path):
            if _is_hidden(child) and pattern[:1] != child.base_name[0]:
                continue
            if fnmatch.fnmatchcase(child.base_name, pattern):
                yield from _matches(location, child, patterns if pattern == "**" else rest)


def _folder_values(relative_path: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.partition("=") for folder in relative_path.split("/")[:-1])
    return tuple(
        (unquote(key), None if value in ("", _HIVE_NULL) else unquote(value))
        for key, equals, value in pairs
        if key and equals
    )
