"""Objects seen as files and folders. A path is a bucket, a slash and a key."""

import contextlib
import io
import itertools
import time
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gridbatch.formats.paths.entries import Entry, FileChangedError
from gridbatch.formats.s3.server import ATTEMPTS, S3Server
from gridbatch.model.units import KIB
from gridbatch.model.values import value

_READ_AHEAD_BYTES = 256 * KIB
_FIRST_PAUSE_SECONDS = 0.1


@value
class S3Store:
    server: S3Server

    def find(self, path: str) -> Entry | None:
        """Reading one object needs no right to list its bucket."""
        found, refusal = None, None
        if "/" in path:
            try:
                head = self.server.request("head_object", path)
                found = Entry(path, "file", head["ContentLength"], _version(head))
            except FileNotFoundError:
                pass
            except PermissionError as error:
                refusal = error  # Also the answer for no object, where rights go by prefix.
        if found and found.num_bytes:
            return found
        try:
            if self.is_folder(path):
                return Entry(path, "folder")
        except PermissionError:
            if not found:
                raise
        if refusal and self._is_listed(path):
            raise refusal
        return found

    def _is_listed(self, path: str) -> bool:
        try:
            first = next(self._pages(path, MaxKeys=1)).get("Contents", ())
        except PermissionError:
            return False
        return any(item["Key"] == path.partition("/")[2] for item in first)

    def is_folder(self, path: str) -> bool:
        pages = self._pages(f"{path}/", MaxKeys=1)
        return any(page.get("Contents") or page.get("CommonPrefixes") for page in pages)

    def children(self, folder: str) -> list[Entry]:
        bucket = folder.partition("/")[0]
        files: list[Entry] = []
        folders: list[Entry] = []
        for page in self._pages(f"{folder}/"):
            for item in page.get("Contents", ()):
                files.append(Entry(f"{bucket}/{item['Key']}", "file", item["Size"], _version(item)))
            for item in page.get("CommonPrefixes", ()):
                folders.append(Entry(f"{bucket}/{item['Prefix'][:-1]}", "folder"))
        folder_names = {entry.name for entry in folders}
        children = [file for file in files if not _is_folder_marker(file, folder_names)]
        for entry in folders:
            # As in a local path, two slashes count as one.
            children += [entry] if entry.name else self.children(entry.path)
        return children

    def _pages(self, start: str, **arguments: Any) -> Iterator[dict[str, Any]]:
        bucket, _, prefix = start.partition("/")
        arguments |= {"Prefix": prefix, "Delimiter": "/"}
        while True:
            page = self.server.request("list_objects_v2", bucket, **arguments)
            yield page
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def open(self, file: Entry) -> pa.NativeFile:
        return pa.PythonFile(io.BufferedReader(_Object(self.server, file), _READ_AHEAD_BYTES), "r")


def _version(answer: dict[str, Any]) -> str:
    return answer.get("ETag", "").strip('"')


def _is_folder_marker(file: Entry, folder_names: set[str]) -> bool:
    """What consoles, Hadoop and mounts leave so that a folder shows while it is empty."""
    if not file.name or file.name.endswith("_$folder$"):
        return True
    is_plain_word = "." not in file.name and not file.name.startswith("_")
    return not file.num_bytes and (is_plain_word or file.name in folder_names)


class _Object(io.RawIOBase):
    """Every read is of the version that was listed."""

    def __init__(self, server: S3Server, file: Entry) -> None:
        self._server, self._file, self._position = server, file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._file.num_bytes)[whence]
        if position < 0:
            raise OSError("it is too short.")
        self._position = position
        return position

    def readinto(self, buffer: Any, /) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._read(self._file.num_bytes)

    def _read(self, most_bytes: int) -> bytes:
        """botocore retries a request, but not an answer that breaks off."""
        from botocore.exceptions import BotoCoreError
        from urllib3.exceptions import HTTPError

        start, end = self._position, min(self._position + most_bytes, self._file.num_bytes)
        if start >= end:
            return b""
        for attempt in itertools.count(1):
            try:
                data = self._fetch(start, end)
                break
            except (BotoCoreError, HTTPError, EOFError) as error:
                if attempt == ATTEMPTS:
                    raise OSError(f"its download kept breaking off: {error}") from error
                time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)
        self._position = end
        return data

    def _fetch(self, start: int, end: int) -> bytes:
        version = self._file.version
        pin = {"IfMatch": f'"{version}"'} if version else {}
        answer = self._server.request(
            "get_object", self._file.path, Range=f"bytes={start}-{end - 1}", **pin
        )
        with contextlib.closing(answer["Body"]) as body:
            if version and _version(answer) not in (version, ""):
                raise FileChangedError  # From a server that ignores If-Match.
            data: bytes = body.read()
        if len(data) != end - start:
            raise EOFError(f"{len(data)} bytes came in place of {end - start}.")
        return data
