"""Who gets in, and what the server does with the rest."""

import contextlib
import json
import shutil
import socket
import ssl
import subprocess
import urllib.parse

import pytest

import gridbatch
from gridbatch.dashboard.server import MAX_CONNECTIONS
from gridbatch.net.credentials import TLS_VARIABLES
from tests.client.support import local_cluster
from tests.dashboard.visitor import fetch, key_of

GUARDED = ("/", "/metrics", "/data/overview", "/static/page.js")


def place_of(link):
    parts = urllib.parse.urlsplit(link)
    return parts.hostname, parts.port


@pytest.mark.parametrize("path", [*GUARDED, "/data/jobs/1", "/nothing", "/?key=0", "/?key=%ff"])
@pytest.mark.parametrize("bearer", [None, "wrong", "é"])
def test_promise_9_only_health_is_open(grid, path, bearer):
    refusal = fetch(grid.page_url, path, bearer=bearer)
    assert refusal.status == 401 and "gridbatch token --read-only" in refusal.text
    assert refusal.getheader("Set-Cookie") is None
    assert fetch(grid.page_url, "/health", bearer=bearer).text == "ok\n"


@pytest.mark.parametrize("path", GUARDED)
def test_the_token_or_the_key_opens_it_for_reading_only(grid, token, path):
    for bearer in (token, key_of(grid.page_url)):
        response = fetch(grid.page_url, path, bearer=bearer)
        assert response.status == 200 and token not in response.text
        assert "default-src 'none'" in response.getheader("Content-Security-Policy")
    for method in ("POST", "PUT", "DELETE"):
        assert fetch(grid.page_url, path, bearer=token, method=method).status == 405


def test_the_link_sets_a_cookie_that_scripts_cannot_read(grid):
    response = fetch(grid.page_url, f"/?key={key_of(grid.page_url)}")
    assert (response.status, response.getheader("Location")) == (303, "./")
    cookie, *attributes = response.getheader("Set-Cookie").split("; ")
    assert {"HttpOnly", "SameSite=Lax"} <= set(attributes) and "Secure" not in attributes
    assert fetch(grid.page_url, "/", headers={"Cookie": cookie}).status == 200
    assert fetch(grid.page_url, "/", headers={"Cookie": cookie[:-1]}).status == 401


def test_the_key_in_the_link_cannot_run_code(grid, token):
    assert token not in urllib.parse.unquote(grid.page_url)
    with pytest.raises(gridbatch.AuthenticationError):
        gridbatch.sync.connect(grid.address, token=key_of(grid.page_url))


def test_a_job_is_described_and_an_unknown_one_is_not_found(grid, token):
    assert grid.from_records([{"n": 1}]).map(dict).count() == 1
    detail = json.loads(fetch(grid.page_url, f"/data/jobs/{grid.last_job.id}", bearer=token).text)
    assert detail["report"]["state"] == "succeeded"
    assert {attempt["state"] for attempt in detail["attempts"]} == {"succeeded"}
    missing = fetch(grid.page_url, "/data/jobs/%3Cb%3E", bearer=token)
    assert missing.status == 404 and missing.getheader("Content-Type").startswith("text/plain")


def test_a_malformed_request_is_refused_and_its_key_is_not_logged(grid, caplog):
    with socket.create_connection(place_of(grid.page_url)) as visitor:
        visitor.sendall(f"GET /?key={key_of(grid.page_url)} NONSENSE\r\n\r\n".encode())
        assert b" 400 " in visitor.makefile("rb").readline()
    assert not caplog.records


def test_idle_visitors_are_dropped_oldest_first(grid):
    with contextlib.ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(place_of(grid.page_url)))
            for _ in range(MAX_CONNECTIONS)
        ]
        assert fetch(grid.page_url, "/health").status == 200
        assert idle[0].recv(1) == b""


def test_a_taken_port_is_named_and_nothing_is_left(grid, tmp_path):
    taken = "{}:{}".format(*place_of(grid.page_url))
    with pytest.raises(gridbatch.UsageError, match=f"status page on {taken}.*--http"):
        gridbatch.sync.connect(data_dir=tmp_path / "data", http=taken)
    assert list(tmp_path.iterdir()) == []


def test_any_client_serves_the_page_until_it_closes(grid, token):
    with gridbatch.sync.connect(grid.address, token=token, http="127.0.0.1:0") as other:
        assert other.page_url != grid.page_url
        assert fetch(other.page_url, "/data/overview", bearer=token).status == 200
    with pytest.raises(ConnectionRefusedError):
        fetch(other.page_url, "/health")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="The certificate needs `openssl`.")
def test_a_cluster_with_tls_serves_https(tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=node -addext"
    files = ("subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key)
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    for variable, path in zip(TLS_VARIABLES, (cert, key, cert), strict=True):
        monkeypatch.setenv(variable, str(path))
    with (
        local_cluster(workers=0) as cluster,
        gridbatch.sync.connect(cluster.address, http="127.0.0.1:0") as grid,
    ):
        link, trust = grid.page_url, ssl.create_default_context(cafile=cert)
        assert link.startswith("https://127.0.0.1:")
        assert "Secure" in fetch(link, f"/?key={key_of(link)}", tls=trust).getheader("Set-Cookie")
        assert fetch(link, "/metrics", bearer=key_of(link), tls=trust).status == 200
        with pytest.raises(ConnectionError):
            fetch(link, "/health")
