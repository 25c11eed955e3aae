"""The file that says what a backup holds. Replacing it is what completes a backup."""

import struct
from dataclasses import dataclass

import xxhash

from gridbatch.model import codec
from gridbatch.model.errors import StorageError
from gridbatch.storage.directory import check_format_version
from gridbatch.storage.namenode.rows import TableImage

MANIFEST_NAME = "gridbatch-backup.manifest"
BACKUP_FORMAT_VERSION = 1
_MAGIC = b"GBBK"
_HEADER = struct.Struct(">4sI")
_SEAL_BYTES = 8


@dataclass(frozen=True)
class Manifest:
    cluster_id: str
    default_replicas: int
    made_at_us: int
    tables: tuple[TableImage, ...]

    def encode(self) -> bytes:
        body = _HEADER.pack(_MAGIC, BACKUP_FORMAT_VERSION) + codec.encode(self)
        return body + xxhash.xxh3_64_digest(body)

    @classmethod
    def decode(cls, content: bytes, origin: str) -> "Manifest":
        body, seal = content[:-_SEAL_BYTES], content[-_SEAL_BYTES:]
        if len(body) < _HEADER.size or xxhash.xxh3_64_digest(body) != seal:
            raise StorageError(f"{origin} is damaged: it fails its checksum. Nothing was changed.")
        check_format_version(_HEADER.unpack_from(body)[1], BACKUP_FORMAT_VERSION, origin)
        return codec.decode(cls, body[_HEADER.size :])
