"""An export to S3, which cannot rename.

A folder gets one marker before its first file, and one after its last. A file that must not show
yet is an upload that has been sent, but not completed.
"""

import contextlib
import io
import json
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gridbatch.formats.export.destinations import (
    Attempt,
    Receipt,
    SharedDestination,
    check_free,
    folder_in_the_way,
)
from gridbatch.formats.paths.locations import STARTED_MARKER, SUCCESS_MARKER, Location
from gridbatch.formats.s3 import server as s3_server
from gridbatch.formats.s3.server import S3Server
from gridbatch.formats.s3.store import S3Store
from gridbatch.formats.s3.upload import SentUpload, Upload


class S3Destination(SharedDestination):
    def __init__(
        self, location: Location, server: S3Server, is_folder: bool, replaces: bool
    ) -> None:
        self._location, self._server, self._is_folder = location, server, is_folder
        self._replaces = replaces and is_folder
        self._upload: Upload | None = None
        self._waiting: list[SentUpload] = []
        self._written: list[str] = []
        """The folder's objects. A request that seemed to fail may still have made one."""
        self._may_land_late = self._is_shared = False
        if is_folder:
            check_free(location, is_folder, replaces)
            return
        # One object needs no right but that to write it.
        with contextlib.suppress(PermissionError):
            if "/" not in location.path or S3Store(server).is_folder(location.path):
                raise folder_in_the_way(location)

    def open_file(self, name: str) -> io.BufferedIOBase:
        path = f"{self._location.path}/{name}" if self._is_folder else self._location.path
        if self._is_folder and not self._replaces:
            self._start()
            self._written.append(path)
        self._upload = Upload(self._server, path)
        return self._upload

    def _start(self) -> None:
        if not self._written:
            self._mark(STARTED_MARKER)

    def _mark(self, marker: str) -> None:
        self._written.append(f"{self._location.path}/{marker}")
        with self._watching_for_timeouts():
            self._server.request("put_object", self._written[-1])

    @contextlib.contextmanager
    def _watching_for_timeouts(self) -> Iterator[None]:
        """An attempt that was given up on may yet take effect, even after a later one has."""
        deadline = time.monotonic() + s3_server.SILENCE_TIMEOUT_SECONDS
        try:
            yield
        finally:
            self._may_land_late |= time.monotonic() >= deadline

    def finish_file(self) -> None:
        assert self._upload is not None
        if self._replaces:
            self._waiting.append(self._upload.hand_over())
            return
        with self._watching_for_timeouts():
            self._upload.commit()

    def share(self) -> Callable[[], Attempt]:
        self._is_shared = True
        if not self._replaces:
            self._start()
        return partial(_S3Attempt, self._server, self._location.path)

    def accept(self, receipts: Sequence[Receipt]) -> None:
        self._waiting += [SentUpload(*json.loads(sent)) for _, sent in receipts]

    def publish(self) -> None:
        if self._replaces:
            self._remove_earlier()
        while self._waiting:
            self._written.append(self._waiting[-1].path)
            with self._watching_for_timeouts():
                self._waiting[-1].complete(self._server)
            self._waiting.pop()
        if self._is_folder:
            self._mark(SUCCESS_MARKER)
        self._abort_lost_attempts()

    def _remove_earlier(self) -> None:
        earlier = check_free(self._location, is_folder=True, replaces=True)
        # Unless all of the earlier files go, this marker must outlast a failure.
        self._server.request("put_object", f"{self._location.path}/{STARTED_MARKER}")
        for path in (f"{self._location.path}/{SUCCESS_MARKER}", *earlier):
            self._server.request("delete_object", path)

    def _abort_lost_attempts(self) -> None:
        """They show nowhere, but are paid for."""
        if self._is_shared:
            bucket, _, prefix = f"{self._location.path}/".partition("/")
            with contextlib.suppress(OSError):
                found = self._server.request("list_multipart_uploads", bucket, Prefix=prefix)
                for each in found.get("Uploads", ()):
                    SentUpload(f"{bucket}/{each['Key']}", each["UploadId"]).abort(self._server)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            if self._upload is not None:
                self._upload.abort()
            for sent in self._waiting:
                sent.abort(self._server)
        self._abort_lost_attempts()
        # Last to first, stopping at a failure: what is left is whole, or is marked as unfinished.
        for path in reversed(self._written):
            # In a folder that had been cleared, a late part would pass for the whole export.
            if path.endswith(f"/{SUCCESS_MARKER}") or not self._may_land_late:
                self._server.request("delete_object", path)


class _S3Attempt(Attempt):
    def __init__(self, server: S3Server, folder: str) -> None:
        super().__init__()
        self._server, self._folder = server, folder
        self._upload: Upload | None = None

    def open_file(self, name: str) -> io.BufferedIOBase:
        self._name, self._upload = name, Upload(self._server, f"{self._folder}/{name}")
        return self._upload

    def finish_file(self) -> None:
        assert self._upload is not None
        self.receipts.append((self._name, json.dumps(self._upload.hand_over())))

    def discard(self) -> None:
        if self._upload is not None:
            self._upload.abort()
