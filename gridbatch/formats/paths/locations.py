"""Paths on this machine and in S3, behind pyarrow's file systems."""

import functools
import os
import re
from dataclasses import dataclass, replace
from typing import Self

from pyarrow import fs

from gridbatch.model.errors import UsageError

STANDARD_STREAM = "-"
STARTED_MARKER = "_STARTED"
SUCCESS_MARKER = "_SUCCESS"


@dataclass(frozen=True)
class S3Server:
    """Where the client found S3. Credentials never travel: each machine uses its own."""

    endpoint: str | None
    region: str | None


@dataclass(frozen=True)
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
            raise UsageError(f"{text}: only plain paths and s3:// URLs can be used.")
        server = S3Server(
            os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
            os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
        )
        return cls(url[2].rstrip("/"), server)

    def __str__(self) -> str:
        return f"s3://{self.path}" if self.s3 else self.path

    def at(self, path: str) -> Self:
        return replace(self, path=path)

    @property
    def filesystem(self) -> fs.FileSystem:
        if self.s3 is None:
            return fs.LocalFileSystem()
        return _s3_filesystem(self.s3, self.path.partition("/")[0])

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)


@functools.cache
def _s3_filesystem(server: S3Server, bucket: str) -> fs.FileSystem:
    region = server.region or ("us-east-1" if server.endpoint else fs.resolve_s3_region(bucket))
    return fs.S3FileSystem(endpoint_override=server.endpoint, region=region)
