"""A `.zip`, which is read like a folder."""

import functools
import zipfile

import pyarrow as pa

from gridbatch.formats.paths.entries import Entry, FileChangedError
from gridbatch.formats.paths.locations import Location

_SMALLEST_WITH_A_MEMBER_BYTES = 98


@functools.lru_cache(maxsize=1)
def _archive(location: Location, entry: Entry) -> zipfile.ZipFile:
    """Kept for the next member, since opening it reads the list of them all."""
    return zipfile.ZipFile(location.store.open(entry))


def members(location: Location, entry: Entry) -> list[zipfile.ZipInfo]:
    if entry.num_bytes < _SMALLEST_WITH_A_MEMBER_BYTES:
        raise OSError("the archive is empty, or cut short.")
    return [member for member in _archive(location, entry).infolist() if not member.is_dir()]


def open_member(location: Location, entry: Entry, member: zipfile.ZipInfo) -> pa.NativeFile:
    if location.s3 is None and location.find() != entry:
        raise FileChangedError
    try:
        return pa.PythonFile(_archive(location, entry).open(member), "r")
    except NotImplementedError as error:
        raise OSError("its method of compression is not supported. Unpack it first.") from error
    except RuntimeError as error:
        raise OSError("it is encrypted. Unpack it first.") from error
