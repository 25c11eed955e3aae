"""The files below a folder, and those that a glob matches.

The glob is matched folder by folder, over the same listings: Python's `glob` cannot list S3, and
passes over a folder that it may not read, whose records would then be missing without a word.
"""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gridbatch.formats.paths.entries import Entry
from gridbatch.formats.paths.locations import STARTED_MARKER, SUCCESS_MARKER, Location
from gridbatch.formats.paths.table_folders import refuse_table
from gridbatch.model.errors import InputError

GLOB_CHARACTER = re.compile(r"[*?\[]")


def is_hidden(name: str, is_folder: bool) -> bool:
    is_hive_folder = is_folder and "=" in name
    return name.startswith((".", "~$")) or (name.startswith("_") and not is_hive_folder)


def _children(location: Location, folder: str) -> list[Entry]:
    if location.s3 is None and os.path.islink(folder):
        above = Path(os.path.normpath(folder)).parents
        if any(os.path.samefile(folder, parent) for parent in above):
            raise InputError(
                f"{location.at(folder)} links to a folder above it, so files would be read again."
            )
    children = location.store.children(folder)
    names = {child.name for child in children}
    if STARTED_MARKER in names and SUCCESS_MARKER not in names:
        raise InputError(
            f"{location.at(folder)} is an export that has not finished: it has no {SUCCESS_MARKER}."
        )
    refuse_table(location.at(folder), children)
    return children


def files_below(location: Location, entry: Entry) -> Iterator[Entry]:
    if entry.kind == "folder":
        for child in _children(location, entry.path):
            if not is_hidden(child.name, child.kind == "folder"):
                yield from files_below(location, child)
    elif entry.kind == "file":
        yield entry
    else:
        raise InputError(f"{location.at(entry.path)} is a broken link, or not a regular file.")


def glob(location: Location) -> tuple[str, list[Entry]]:
    """Return the folder that the pattern starts from, and the files that it matches."""
    root, *patterns = location.path.split("/")
    while len(patterns) > 1 and (
        not GLOB_CHARACTER.search(patterns[0]) or location.at(f"{root}/{patterns[0]}").find()
    ):
        root += "/" + patterns.pop(0)
    start = Entry(root, "folder") if location.s3 else location.at(root or "/").find()
    return root, list(_matches(location, start, patterns)) if start else []


def _matches(location: Location, entry: Entry, patterns: Sequence[str]) -> Iterator[Entry]:
    if not patterns:
        yield from files_below(location, entry)
    elif entry.kind == "folder":
        pattern, *rest = patterns
        if pattern == "**":
            yield from _matches(location, entry, rest)
        for child in _children(location, entry.path):
            if is_hidden(child.name, child.kind == "folder") and pattern[:1] != child.name[0]:
                continue
            if fnmatch.fnmatchcase(child.name, pattern):
                yield from _matches(location, child, patterns if pattern == "**" else rest)
