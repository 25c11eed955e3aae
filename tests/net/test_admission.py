"""Promise 9: nothing but the handshake is parsed before the token is proved."""

import asyncio
import contextlib

import pytest
import uvloop

from gridbatch.model import codec
from gridbatch.model.errors import (
    AuthenticationError,
    NetworkError,
    ProtocolError,
    UsageError,
    VersionError,
)
from gridbatch.net import server as server_module
from gridbatch.net.addresses import split_address
from gridbatch.net.credentials import TlsFiles
from gridbatch.net.frames import frame_start
from gridbatch.net.messages import encode_header
from tests.net.nodes import TOKEN, Echo, Network, Text, download, upload

OPENING = b"GRDB\0\1\0" + bytes(16)
REQUEST = frame_start(encode_header(Echo("let me in")), 0)


async def connect(network, address):
    reader, writer = await asyncio.open_connection(*split_address(address))
    network.callback(writer.close)
    return reader, writer


async def fake_node(network, serve):
    listener = await asyncio.start_server(serve, "127.0.0.1", 0)
    network.callback(listener.close)
    return f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"


async def tap(network, address):
    """Return the address of a relay to `address`, and the bytes that callers send through it."""
    recorded = bytearray()

    async def copy(reader, writer, record):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                record.extend(data)
                writer.write(data)

    async def relay(reader, writer):
        far_reader, far_writer = await connect(network, address)
        await asyncio.gather(copy(reader, far_writer, recorded), copy(far_reader, writer, []))

    return await fake_node(network, relay), recorded


@pytest.mark.parametrize("data", [REQUEST, OPENING + REQUEST * 2, b"GET / HTTP/1.1\r\n\r\n"])
async def test_promise_9_nothing_is_decoded_for_a_stranger(network, monkeypatch, data):
    (node, _), decoded = await network.node(), []
    with monkeypatch.context() as patch:
        patch.setattr(codec, "decode", lambda *arguments: decoded.append(arguments))
        reader, writer = await connect(network, node.address)
        writer.write(data)
        answer = await reader.read()
    assert decoded == []
    assert answer[len(OPENING) :] in (b"", bytes(32))
    assert await network.caller().call(node.address, Echo("a")) == Text("a")


async def test_promise_9_the_token_never_travels_and_a_recording_is_useless(network):
    node, _ = await network.node()
    address, recorded = await tap(network, node.address)
    await network.caller().call(address, Echo("in the clear"))
    assert b"in the clear" in recorded and TOKEN.encode() not in recorded
    reader, writer = await connect(network, node.address)
    writer.write(recorded)
    assert (await reader.read())[len(OPENING) :] == bytes(32)


async def test_promise_9_a_wrong_token_is_refused(network):
    node, _ = await network.node()
    with pytest.raises(AuthenticationError, match="different token"):
        await network.caller(token="another").call(node.address, Echo("a"))


@pytest.mark.parametrize(
    ("greeting", "error", "text"),
    [
        (OPENING, AuthenticationError, "different token"),
        (b"GRDB\0\7\0" + bytes(16), VersionError, "version 7 .* version 1"),
        (b"HTTP/1.1 400 Bad Request", ProtocolError, "does not speak"),
    ],
)
async def test_promise_9_the_server_must_prove_itself_too(network, greeting, error, text):
    async def mirror(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError):
            await reader.readexactly(len(OPENING))
            writer.write(greeting)
            writer.write(await reader.readexactly(32))

    with pytest.raises(error, match=text):
        await network.caller().call(await fake_node(network, mirror), Echo("a"))


async def test_another_cluster_is_refused_even_on_a_pooled_connection(network):
    (node, _), caller = await network.node(), network.caller()
    node.cluster_id = "ours"
    assert await caller.call(node.address, Echo("no id yet")) == Text("no id yet")
    caller.cluster_id = "theirs"
    with pytest.raises(AuthenticationError, match=r"another cluster, ours.* theirs"):
        await caller.call(node.address, Echo("a"))


async def test_a_slow_handshake_is_dropped(network, monkeypatch):
    monkeypatch.setattr(server_module, "HANDSHAKE_SECONDS", 0.05)
    node, _ = await network.node()
    reader, _ = await connect(network, node.address)
    assert await reader.read() == b""


async def test_idle_strangers_make_room_for_members(network, monkeypatch):
    monkeypatch.setattr(server_module, "MAX_UNAUTHENTICATED", 4)
    monkeypatch.setattr(server_module, "HANDSHAKE_SECONDS", 10_000)
    node, _ = await network.node()
    strangers = [await connect(network, node.address) for _ in range(10)]
    assert [await reader.read() for reader, _ in strangers[:6]] == [b""] * 6
    assert await network.caller().call(node.address, Echo("a")) == Text("a")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_tls_carries_calls_and_streams_unreadably(certify, run):
    async def scenario(tls):
        async with Network() as network:
            (node, _), caller = await network.node(tls=tls), network.caller(tls=tls)
            address, recorded = await tap(network, node.address)
            assert await caller.call(address, Echo("a secret")) == Text("a secret")
            assert recorded and b"a secret" not in recorded
            assert await upload(caller, node.address, 20, 1_000_000) == 20_000_000
            assert sum(map(len, await download(caller, node.address, 20, 1_000_000))) == 20_000_000
            with pytest.raises(AuthenticationError, match="different token"):
                await network.caller(token="another", tls=tls).call(node.address, Echo("a"))

    run(scenario(certify("ours")))


async def test_each_tls_mismatch_is_explained(network, certify):
    ours, theirs, elsewhere = certify("ours"), certify("theirs"), certify("far", "DNS:far.test")
    for node_tls, caller_tls, text in [
        (ours, None, "uses TLS, and this program does not"),
        (None, ours, "uses no TLS"),
        (ours, theirs, "certificate verify failed"),
        (ours, TlsFiles(theirs.cert, theirs.key, ours.ca), "TLS"),
        (elsewhere, elsewhere, "mismatch"),
    ]:
        node, _ = await network.node(tls=node_tls)
        with pytest.raises(NetworkError, match=text):
            await network.caller(tls=caller_tls).call(node.address, Echo("a"))
    with pytest.raises(UsageError, match="Cannot load the TLS certificate"):
        await network.node(tls=TlsFiles(ours.cert, theirs.key, ours.ca))
