"""What a listing says of each name in a folder, here or in S3."""

from typing import Literal

from gridbatch.model.values import value


@value
class Entry:
    path: str
    kind: Literal["file", "folder", "pipe", "broken link"]
    num_bytes: int = 0
    version: str = ""
    """Changes with a file's contents: its time of change, or in S3 its ETag."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class FileChangedError(OSError):
    """Offsets worked out on other contents would cut records in two."""
