"""One object, sent in parts while it is written. It appears whole, or not at all."""

import base64
import contextlib
import functools
import hashlib
import io
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

from gridbatch.formats.s3.server import S3Server
from gridbatch.model.ids import new_id
from gridbatch.model.units import GIB, MIB

_FIRST_PART_BYTES = 8 * MIB
_MAX_PART_BYTES = 5 * GIB
_PARTS_PER_DOUBLING = 200
_PARTS_IN_FLIGHT = 4


def part_bytes(num_earlier: int) -> int:
    """Parts grow, because S3 limits their number and the object's size is not known."""
    return min(_FIRST_PART_BYTES << num_earlier // _PARTS_PER_DOUBLING, _MAX_PART_BYTES)


def _new_part() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_FIRST_PART_BYTES, prefix="gridbatch-")


class Upload(io.BufferedIOBase):
    """End it with `commit` or `abort`. Closing it does neither."""

    def __init__(self, server: S3Server, path: str) -> None:
        self._server, self._path = server, path
        self._stamp = {"gridbatch-upload": new_id()}
        self._part = _new_part()
        self._senders = ThreadPoolExecutor(_PARTS_IN_FLIGHT, "s3-upload")
        self._begun: Future[dict[str, Any]] | None = None
        self._sent: list[Future[dict[str, Any]]] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data).cast("B")
        while len(rest) > (room := part_bytes(len(self._sent)) - self._part.tell()):
            self._part.write(rest[:room])
            rest = rest[room:]
            self._send_part()
        self._part.write(rest)
        return len(whole)

    def commit(self) -> None:
        if self._begun is None:
            finish = functools.partial(self._send, "put_object", self._part, Metadata=self._stamp)
        else:
            self._send_part()
            parts = [
                {"PartNumber": number, "ETag": sent.result()["ETag"]}
                for number, sent in enumerate(self._sent, 1)
            ]
            finish = functools.partial(
                self._of_upload, "complete_multipart_upload", MultipartUpload={"Parts": parts}
            )
        try:
            finish()
        except OSError:
            # Perhaps only the answer was lost. The retries then found the upload gone.
            if not self._has_appeared():
                raise
        self._begun = None
        self._senders.shutdown()

    def abort(self) -> None:
        self._senders.shutdown(cancel_futures=True)
        self._part.close()
        if self._begun is not None and not self._begun.cancelled():
            self._of_upload("abort_multipart_upload")

    def _has_appeared(self) -> bool:
        with contextlib.suppress(OSError):
            stamp = self._server.request("head_object", self._path)["Metadata"]
            return any(value in self._stamp.values() for value in stamp.values())
        return False

    def _send_part(self) -> None:
        self._begun = self._begun or self._senders.submit(
            self._server.request, "create_multipart_upload", self._path, Metadata=self._stamp
        )
        begun, part, self._part = self._begun, self._part, _new_part()
        number = len(self._sent) + 1

        def send() -> dict[str, Any]:
            upload_id = begun.result()["UploadId"]
            return self._send("upload_part", part, UploadId=upload_id, PartNumber=number)

        self._sent.append(self._senders.submit(send))
        if number > _PARTS_IN_FLIGHT:
            self._sent[-1 - _PARTS_IN_FLIGHT].result()

    def _send(self, operation: str, part: IO[bytes], **arguments: Any) -> dict[str, Any]:
        with part:
            part.seek(0)
            digest = hashlib.md5(usedforsecurity=False)
            while chunk := part.read(MIB):
                digest.update(chunk)
            part.seek(0)
            checksum = base64.b64encode(digest.digest()).decode()
            return self._server.request(
                operation, self._path, Body=part, ContentMD5=checksum, **arguments
            )

    def _of_upload(self, operation: str, **arguments: Any) -> dict[str, Any]:
        assert self._begun is not None
        upload_id = self._begun.result()["UploadId"]
        return self._server.request(operation, self._path, UploadId=upload_id, **arguments)
