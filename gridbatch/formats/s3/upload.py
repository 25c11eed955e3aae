"""One object, sent in parts while it is written. It appears whole, or not at all."""

import base64
import contextlib
import hashlib
import io
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, NamedTuple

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


class SentUpload(NamedTuple):
    """All of its parts are in S3, where anyone who has this can complete it. It is plain data."""

    path: str
    id: str
    etags: Sequence[str] = ()
    stamp: str = ""

    def complete(self, server: S3Server) -> None:
        parts = [{"PartNumber": n, "ETag": etag} for n, etag in enumerate(self.etags, 1)]
        with _unless_it_appeared(server, self.path, self.stamp):
            server.request(
                "complete_multipart_upload",
                self.path,
                UploadId=self.id,
                MultipartUpload={"Parts": parts},
            )

    def abort(self, server: S3Server) -> None:
        server.request("abort_multipart_upload", self.path, UploadId=self.id)


@contextlib.contextmanager
def _unless_it_appeared(server: S3Server, path: str, stamp: str) -> Iterator[None]:
    """Perhaps only the answer was lost. The retries then found the upload gone."""
    try:
        yield
    except OSError:
        with contextlib.suppress(OSError):
            if stamp in server.request("head_object", path)["Metadata"].values():
                return
        raise


class Upload(io.BufferedIOBase):
    """End it with `commit`, `hand_over` or `abort`. Closing it does none of those."""

    def __init__(self, server: S3Server, path: str) -> None:
        self._server, self._path = server, path
        self._stamp = new_id()
        self._metadata = {"gridbatch-upload": self._stamp}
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
            with _unless_it_appeared(self._server, self._path, self._stamp):
                self._send("put_object", self._part, Metadata=self._metadata)
        else:
            self._send_rest().complete(self._server)
        self._end()

    def hand_over(self) -> SentUpload:
        """Send all of it, but let nothing show yet."""
        sent = self._send_rest()
        self._end()
        return sent

    def abort(self) -> None:
        self._senders.shutdown(cancel_futures=True)
        self._part.close()
        if self._begun is not None and not self._begun.cancelled():
            SentUpload(self._path, self._begun.result()["UploadId"]).abort(self._server)

    def _send_rest(self) -> SentUpload:
        self._send_part()
        etags = [sent.result()["ETag"] for sent in self._sent]
        assert self._begun is not None
        return SentUpload(self._path, self._begun.result()["UploadId"], etags, self._stamp)

    def _end(self) -> None:
        self._begun = None
        self._senders.shutdown()

    def _send_part(self) -> None:
        self._begun = self._begun or self._senders.submit(
            self._server.request, "create_multipart_upload", self._path, Metadata=self._metadata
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
