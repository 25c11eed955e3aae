"""Paths on this machine and in S3."""

import os
import re
from dataclasses import replace
from typing import Self

from gridbatch.formats.paths.entries import Entry
from gridbatch.formats.paths.local import LocalStore
from gridbatch.formats.s3.server import S3Server
from gridbatch.formats.s3.store import S3Store
from gridbatch.model.errors import UsageError
from gridbatch.model.values import value

STANDARD_STREAM = "-"
STARTED_MARKER = "_STARTED"
SUCCESS_MARKER = "_SUCCESS"


@value
class Location:
    path: str
    """Absolute, or in S3 the bucket and the key."""
    s3: S3Server | None = None

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> Self:
        text = os.fspath(path)
        url = re.match(r"([A-Za-z][A-Za-z0-9+]+)://(.*)", text, re.DOTALL)
        if not (url[2] if url else text):
            raise UsageError(f"The path {text!r} is empty.")
        if url is None:
            return cls(os.path.join(os.getcwd(), os.path.expanduser(text)).rstrip("/") or "/")
        if url[1].lower() != "s3":
            # The rest of such a URL may hold a password.
            raise UsageError(f"{url[1]}://...: only plain paths and s3:// URLs can be used here.")
        return cls(url[2].rstrip("/"), S3Server.from_environment())

    def __str__(self) -> str:
        return f"s3://{self.path}" if self.s3 else printable(self.path)

    def at(self, path: str) -> Self:
        return replace(self, path=path)

    @property
    def store(self) -> LocalStore | S3Store:
        return S3Store(self.s3) if self.s3 else LocalStore()

    def find(self) -> Entry | None:
        return self.store.find(self.path)


def printable(path: str) -> str:
    r"""Bytes that are not UTF-8 become `\xe9` and the like, so different names stay different."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")
