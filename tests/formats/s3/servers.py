"""A real S3 server, and a proxy that spoils requests on their way to it. Use them in isolation."""

import contextlib
import http.client
import json
import os
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

KEY = "testing"
# Any port is free in a new namespace, but SeaweedFS names sockets in /tmp after its ports.
SEAWEED_PORT = 10_000 + os.getpid() % 2000 * 4
_GRPC_PORT_OFFSET = 10_000


@contextlib.contextmanager
def own_credentials(port, folder):
    """Point S3 clients at loopback, and hide the real credentials of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN", "AWS_MAX_ATTEMPTS"):
            patch.delenv(name, raising=False)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, str(folder / "no-such-file"))
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, KEY)
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@contextlib.contextmanager
def seaweed(folder):
    """Yield a direct client of SeaweedFS, which checks signatures and has the bucket `data`."""
    if not shutil.which("weed"):
        pytest.skip("This needs SeaweedFS: `weed` is not on PATH. It is on conda-forge.")
    boto3 = pytest.importorskip("boto3")
    keys = {"accessKey": KEY, "secretKey": KEY}
    users = [{"name": KEY, "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}]
    (folder / "users.json").write_text(json.dumps({"identities": users}))
    ports = {p: SEAWEED_PORT + n for n, p in enumerate(("s3", "master", "volume", "filer"))}
    command = [
        *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=32"),
        *(f"-{part}.port={port}" for part, port in ports.items()),
        *("-s3", "-s3.config=users.json"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
    ]
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        while not _is_listening(SEAWEED_PORT):
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{SEAWEED_PORT}")
        client.create_bucket(Bucket="data")
        yield client
    finally:
        process.kill()
        process.wait()
        for part, port in ports.items():
            Path(f"/tmp/seaweedfs-{part}-grpc-{port + _GRPC_PORT_OFFSET}.sock").unlink(True)


def _is_listening(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        with contextlib.suppress(OSError):
            connection.connect()
            return True
        return False


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: dict


class Proxy(ThreadingHTTPServer):
    """`spoil(request)` gives None to pass it on, or a fault: a function of its `Exchange`."""

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.behind_port = server_port
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self, spoil=lambda request: None):
        self.spoil, self.requests, self.held = spoil, [], []

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers))
        self.server.requests.append(request)
        with contextlib.suppress(ConnectionError):
            (self.server.spoil(request) or pass_on)(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def forward(self):
        behind = http.client.HTTPConnection("127.0.0.1", self.server.behind_port)
        with contextlib.closing(behind):
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            behind.request(self.command, self.path, self.body, headers)
            answer = behind.getresponse()
            return answer.status, dict(answer.headers), answer.read()

    def answer(self, status, headers, body, sent_bytes=None):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body[:sent_bytes])


def pass_on(exchange):
    exchange.answer(*exchange.forward())


def error(status, code, headers=None):
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
    return lambda exchange: exchange.answer(status, headers or {}, body)


def drop_request(exchange):
    exchange.close_connection = True


def drop_answer(exchange):
    exchange.forward()
    exchange.close_connection = True


def cut_answer(exchange):
    status, headers, body = exchange.forward()
    exchange.answer(status, headers, body, len(body) // 2)
    exchange.close_connection = True


def damage_request(exchange):
    exchange.body = exchange.body[:-1] + b"?" if exchange.body else b""
    pass_on(exchange)


def hold(exchange):
    """Stay silent until the client gives up. A test can `forward` the request later."""
    exchange.server.held.append(exchange)
    exchange.rfile.read(1)
    exchange.close_connection = True
