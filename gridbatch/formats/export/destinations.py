"""Where an export's files go, such that it appears whole or not at all."""

import abc
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from gridbatch.formats.paths.locations import (
    STANDARD_STREAM,
    STARTED_MARKER,
    SUCCESS_MARKER,
    Location,
)
from gridbatch.model.errors import ExportError

_PART_NAME = re.compile(r"part-\d{6,}(\.\w+)*")

Receipt: TypeAlias = tuple[str, str]
"""A file's name in the export, and what the client needs to put the file there."""


class Destination(abc.ABC):
    """Making one only checks it. Nothing is written before `open_file`."""

    @abc.abstractmethod
    def open_file(self, name: str) -> io.BufferedIOBase:
        """Start a file. Its name, which may have folders in it, counts only in a folder."""

    @abc.abstractmethod
    def finish_file(self) -> None: ...

    @abc.abstractmethod
    def publish(self) -> None: ...

    @abc.abstractmethod
    def discard(self) -> None: ...


class Attempt(Destination):
    """Where one attempt of a task writes. A task may run twice, so none of it shows by itself."""

    def __init__(self) -> None:
        self.receipts: list[Receipt] = []

    def publish(self) -> None:
        """That is for the client, with the receipts of the attempts that the master accepted."""


class SharedDestination(Destination):
    """A folder that workers can write the files of."""

    @abc.abstractmethod
    def share(self) -> Callable[[], Attempt]:
        """The result is sent to the workers."""

    @abc.abstractmethod
    def accept(self, receipts: Sequence[Receipt]) -> None: ...


def is_stream(path: str) -> bool:
    """Standard output, a pipe or a device, which can only be written in place."""
    if path in (STANDARD_STREAM, "/dev/stdout"):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def check_free(location: Location, is_folder: bool, replaces: bool) -> list[str]:
    """Return the files of the earlier export that is to be replaced."""
    found = location.find()
    if found and is_folder and replaces and found.kind == "folder":
        return list(_exported_files(location, found.path))
    if found and is_folder:
        raise ExportError(
            f"{location} already exists, and a folder export must be new. Remove it, give"
            " mode='replace' if it is an earlier export, or give a name with an ending such as"
            " .parquet or .csv to replace one file."
        )
    if found and found.kind == "folder":
        raise folder_in_the_way(location)
    return []


def _exported_files(location: Location, folder: str) -> Iterator[str]:
    for child in location.store.children(folder):
        is_marker = child.name in (STARTED_MARKER, SUCCESS_MARKER)
        if child.kind == "folder" and "=" in child.name:
            yield from _exported_files(location, child.path)
        elif child.kind == "file" and _PART_NAME.fullmatch(child.name):
            yield child.path
        elif not (child.kind == "file" and is_marker):
            raise ExportError(
                f"{location} is not replaced, since it holds {location.at(child.path)}, which is no"
                " part of an export."
            )


def folder_in_the_way(location: Location) -> ExportError:
    return ExportError(f"{location} is a folder, so a file cannot be written in its place.")


class StreamDestination(Destination):
    def __init__(self, path: str) -> None:
        self._path = path
        self._file: io.BufferedIOBase | None = None

    def open_file(self, name: str) -> io.BufferedIOBase:
        if self._path in (STANDARD_STREAM, "/dev/stdout"):
            sys.stdout.flush()
            return sys.stdout.buffer  # type: ignore[return-value]
        self._file = open(self._path, "wb")  # noqa: SIM115
        return self._file

    def finish_file(self) -> None:
        (self._file or sys.stdout.buffer).flush()

    def publish(self) -> None:
        self.discard()

    def discard(self) -> None:
        if self._file is not None:
            self._file.close()
