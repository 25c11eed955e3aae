"""From the paths that a user gives to the files that they stand for."""

import contextlib
import fnmatch
import lzma
import os
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import pyarrow as pa

from gridbatch.formats.paths import archives
from gridbatch.formats.paths.compression import decompressed
from gridbatch.formats.paths.endings import compression_of, format_of
from gridbatch.formats.paths.entries import Entry, FileChangedError
from gridbatch.formats.paths.listing import GLOB_CHARACTER, files_below, glob, is_hidden
from gridbatch.formats.paths.locations import STANDARD_STREAM, Location, printable
from gridbatch.formats.paths.table_folders import refuse_part_of_table
from gridbatch.model.errors import InputError, did_you_mean
from gridbatch.model.ids import new_id
from gridbatch.model.values import value

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_TYPICAL_COMPRESSION_RATIO = 5
_ZIP = "zip"
_INSIDE_ZIP = re.compile(r"(.*\.zip)/(.+)", re.IGNORECASE)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


@value
class InputFile:
    location: Location
    entry: Entry
    """As it was listed. For a member of a `.zip`, that of the archive."""
    name: str
    """What messages and `file_field` call it."""
    compression: str | None
    """Only a file without any can seek."""
    folder_values: tuple[tuple[str, str | None], ...] = ()
    """From the `key=value` folders on the way to it."""
    is_from_pipe: bool = False
    member: zipfile.ZipInfo | None = None

    @property
    def num_bytes(self) -> int:
        return self.member.file_size if self.member else self.entry.num_bytes

    @property
    def decoded_bytes(self) -> int:
        is_exact = self.compression in (None, _ZIP)
        return self.num_bytes * (1 if is_exact else _TYPICAL_COMPRESSION_RATIO)

    @property
    def format_name(self) -> str | None:
        """By its ending, or else by that of its archive, such as `scans.csv.zip`."""
        outer = self.member and format_of(self.entry.name[: -len(".zip")])
        return format_of(self.name) or outer or ("csv" if self.is_from_pipe else None)

    def open(self) -> pa.NativeFile:
        """Open it decompressed."""
        try:
            if self.member:
                file = archives.open_member(self.location, self.entry, self.member)
            else:
                file = self.location.store.open(self.entry)
        except FileNotFoundError:
            raise InputError(f"{self.name} no longer exists.") from None
        if self.compression is None or self.compression == _ZIP:
            return file
        return decompressed(file, self.compression)


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure of the disk, the network or a decoder into an error that names the file."""
    try:
        yield
    except FileChangedError as error:
        raise InputError(f"{name} changed while it was being read.") from error
    except (OSError, UnicodeError, pa.ArrowException, *_ZIP_ERRORS) as error:
        raise InputError(f"{printable(name)} cannot be read: {error}") from error


def is_pipe(path: str) -> bool:
    """Standard input, or anything else that can be read only once."""
    if path == STANDARD_STREAM:
        return True
    location = Location.of(path)
    with reading(path):
        entry = None if location.s3 else location.find()
    return entry is not None and entry.kind == "pipe"


def find_files(path: str, scratch_dir: Path, compression: str | None) -> list[InputFile]:
    """List the files of one path, folder, glob or pipe, in the order in which they are read."""
    shown = printable(path)
    with reading(path):
        if path == STANDARD_STREAM:
            return [_spool(sys.stdin.buffer, "standard input", scratch_dir, compression)]
        location = Location.of(path)
        entry = location.find()
        if entry and entry.kind == "pipe":
            with open(location.path, "rb") as pipe:
                return [_spool(pipe, shown, scratch_dir, compression or compression_of(path))]
        # A name that exists is taken as it stands, whatever characters are in it.
        if entry:
            root, found = location.path, list(files_below(location, entry))
        elif GLOB_CHARACTER.search(path):
            root, found = glob(location)
        else:
            root, found = "", []
        if not found and not entry and (inside := _INSIDE_ZIP.fullmatch(path)):
            return _matching_members(inside[1], inside[2], scratch_dir, compression)
        if not found:
            raise InputError(f"{shown} {_absence(location, entry, path)}")
        if not (entry and entry.kind == "file"):
            refuse_part_of_table(location.at(root))
    return [
        InputFile(
            location.at(file.path),
            file,
            str(location.at(file.path if location.s3 else os.path.normpath(file.path))),
            compression or compression_of(file.path),
            _folder_values(file.path.removeprefix(root)),
        )
        for file in sorted(set(found), key=lambda file: file.path.split("/"))
    ]


def _absence(location: Location, entry: Entry | None, path: str) -> str:
    if entry:
        return "is a folder with no files to read."
    if GLOB_CHARACTER.search(path):
        return "matches no file."
    folder, name = os.path.split(location.path)
    can_list = location.s3 is None and os.path.isdir(folder)
    return "does not exist." + (did_you_mean(name, os.listdir(folder)) if can_list else "")


def unpacked(file: InputFile) -> list[InputFile]:
    """The members of a `.zip`, as if it were a folder. Any other file stands for itself."""
    if file.member or not file.name.lower().endswith(".zip"):
        return [file]
    with reading(file.name):
        members = archives.members(file.location, file.entry)
    files = [
        replace(
            file,
            name=f"{file.name}/{member.filename}",
            compression=file.compression or compression_of(member.filename) or _ZIP,
            folder_values=file.folder_values + _folder_values(member.filename),
            member=member,
        )
        for member in sorted(members, key=lambda member: member.filename.split("/"))
        if not _is_hidden_member(member.filename)
    ]
    if not files:
        raise InputError(f"{file.name} is an archive with no files to read.")
    return files


def _is_hidden_member(path: str) -> bool:
    *folders, name = path.split("/")
    return is_hidden(name, False) or any(is_hidden(f, True) for f in folders if f != ".")


def _matching_members(
    archive_path: str, pattern: str, scratch_dir: Path, compression: str | None
) -> list[InputFile]:
    found = [
        file
        for archive in find_files(archive_path, scratch_dir, compression)
        for file in unpacked(archive)
        if file.member
        and (file.member.filename == pattern or fnmatch.fnmatchcase(file.member.filename, pattern))
    ]
    if not found:
        raise InputError(printable(f"{archive_path}/{pattern} matches no file."))
    return found


def _spool(pipe: BinaryIO, name: str, scratch_dir: Path, compression: str | None) -> InputFile:
    scratch_dir.mkdir(parents=True, exist_ok=True)
    location = Location.of(scratch_dir / new_id())
    with open(location.path, "wb") as copy:
        shutil.copyfileobj(pipe, copy)
    entry = location.find()
    assert entry is not None
    return InputFile(location, entry, name, compression, is_from_pipe=True)


def _folder_values(relative_path: str) -> tuple[tuple[str, str | None], ...]:
    def text(escaped: str) -> str:
        return unquote(escaped, errors="backslashreplace")

    pairs = (folder.partition("=") for folder in printable(relative_path).split("/")[:-1])
    return tuple(
        (text(key), None if value in ("", HIVE_NULL) else text(value))
        for key, equals, value in pairs
        if key and equals
    )
