"""The folders of Delta, Iceberg and Hudi tables. Only their logs say which files still count."""

import contextlib
from collections.abc import Sequence

from gridbatch.formats.paths.entries import Entry
from gridbatch.formats.paths.locations import Location
from gridbatch.model.errors import InputError

_FORMAT_BY_LOG = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_ADVICE = {
    "Delta": "Give that folder alone to read(), with no format or with format='delta'.",
    "Iceberg": "Give the table, or its current *.metadata.json file, to read_iceberg().",
    "Hudi": "Read it with a library for Hudi, and give the result to from_arrow().",
}


class TableFolderError(InputError):
    delta_table: Location | None = None


def table_format(location: Location, children: Sequence[Entry]) -> str | None:
    for child in children:
        if child.kind == "folder" and child.name in _FORMAT_BY_LOG:
            return _FORMAT_BY_LOG[child.name]
        if child.kind == "folder" and child.name == "metadata":
            names = (entry.name for entry in location.store.children(child.path))
            if any(name.endswith((".metadata.json", ".metadata.json.gz")) for name in names):
                return "Iceberg"
    return None


def refuse_table(location: Location, children: Sequence[Entry]) -> None:
    if name := table_format(location, children):
        error = TableFolderError(
            f"{location} is a table in the {name} format. Read as plain files, it would also give"
            f" records that were deleted or replaced. {_ADVICE[name]}"
        )
        error.delta_table = location if name == "Delta" else None
        raise error


def refuse_part_of_table(location: Location) -> None:
    """A table's files lie in `key=value` folders, and those of Iceberg below `data`."""
    above, _, name = location.path.rpartition("/")
    with contextlib.suppress(PermissionError):
        while above and ("=" in name or name == "data"):
            refuse_table(location.at(above), location.store.children(above))
            above, _, name = above.rpartition("/")
