import asyncio
import socket
import time

import pytest
import uvloop

from gridbatch.model.errors import (
    GridBatchError,
    ProtocolError,
    StorageError,
    UnreachableError,
    UsageError,
)
from gridbatch.net import server as server_module
from gridbatch.net.addresses import split_address
from gridbatch.net.channel import PIECE_BYTES
from gridbatch.net.connection import Connection
from gridbatch.net.messages import Done
from gridbatch.net.patience import patience
from tests.net.nodes import Act, Download, Echo, Network, Piece, Text, download, upload


async def fail(*_):
    raise StorageError("the disk is full")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_calls_and_streams_share_one_connection_and_stay_small(run):
    async def scenario():
        async with Network() as network:
            (node, _), caller = await network.node(), network.caller()
            assert await download(caller, node.address, 3, 3_000_000) == [
                bytes([number]) * 3_000_000 for number in range(3)
            ]
            (connection,) = caller._pool._connections
            assert await upload(caller, node.address, 40, PIECE_BYTES) == 40 * PIECE_BYTES
            before = caller.link.bytes_sent + caller.link.bytes_received
            assert await caller.call(node.address, Echo("é")) == Text("é")
            assert caller.link.bytes_sent + caller.link.bytes_received - before < 64
            assert caller._pool._connections == {connection}
            assert caller.link.bytes_sent == node.link.bytes_received
            assert caller.link.bytes_received == node.link.bytes_sent

    run(scenario())


async def test_a_call_does_not_queue_behind_another(network):
    (node, _), caller = await network.node(), network.caller()
    slow = asyncio.create_task(caller.call(node.address, Echo("slow", 1000)))
    replies = await asyncio.gather(*(caller.call(node.address, Echo(str(n))) for n in range(50)))
    assert replies == [Text(str(n)) for n in range(50)]
    slow.cancel()


async def test_errors_keep_their_class_and_the_node_serves_on(network):
    (node, server), caller = await network.node(), network.caller()
    with pytest.raises(ProtocolError, match="does not serve 'Act'"):
        await caller.call(node.address, Act())
    with pytest.raises(ProtocolError, match="does not serve 'Act'"):
        async with caller.stream(node.address, Act()) as channel:
            await channel.receive(Done)
    server.on_call(Act, fail)
    with pytest.raises(StorageError, match="the disk is full"):
        await caller.call(node.address, Act())
    with pytest.raises(ProtocolError, match="Malformed Echo"):
        await caller.call(node.address, Echo(5))
    with pytest.raises(GridBatchError, match="OverflowError"):
        await download(caller, node.address, 1, 2**63)
    with pytest.raises(ProtocolError, match="'Piece' in place of Text"):
        async with caller.stream(node.address, Download(1, 1)) as channel:
            await channel.receive(Text)
    assert await caller.call(node.address, Echo("still here")) == Text("still here")


@pytest.mark.parametrize("pieces", [1, 10**9])
async def test_a_sender_hears_of_the_handlers_failure(network, pieces):
    (node, server), caller = await network.node(), network.caller()
    server.on_stream(Act, fail)
    with pytest.raises(StorageError):
        async with caller.stream(node.address, Act()) as channel:
            for _ in range(pieces):
                await channel.send(Piece(), bytes(PIECE_BYTES))


async def test_a_reader_that_stops_holds_the_sender_back(network):
    (node, _), caller = await network.node(), network.caller()
    async with caller.stream(node.address, Download(4000, PIECE_BYTES)):
        for _ in range(2000):  # Turns of the loop, in each of which a free sender sends a piece.
            await asyncio.sleep(0)
        assert 0 < node.link.bytes_sent < 400 * PIECE_BYTES
    assert await caller.call(node.address, Echo("clean")) == Text("clean")


async def test_a_stream_handler_ends_when_its_caller_goes(network):
    (node, server), caller, ended = await network.node(), network.caller(), asyncio.Event()

    async def wait_for_ever(_, channel):
        try:
            await channel.send(Done())
            await asyncio.Future()
        finally:
            ended.set()

    server.on_stream(Act, wait_for_ever)
    async with caller.stream(node.address, Act()) as channel:
        await channel.receive(Done)
    await ended.wait()
    assert await caller.call(node.address, Echo("a")) == Text("a")


async def test_a_call_runs_to_its_end_and_once_when_its_connection_breaks(network):
    (node, server), caller = await network.node(), network.caller()
    release, finished = asyncio.Event(), asyncio.Queue()

    async def act(_):
        for connection in server._connections:
            connection.close()
        await release.wait()
        finished.put_nowait("done")

    server.on_call(Act, act)
    await caller.call(node.address, Echo("fills the pool"))
    with pytest.raises(UnreachableError):
        await caller.call(node.address, Act())
    release.set()
    assert await finished.get() == "done"
    assert finished.empty()


@pytest.mark.parametrize("as_stream", [False, True])
async def test_a_stale_connection_to_a_restarted_peer_fails_nothing(network, as_stream):
    (node, server), caller = await network.node(), network.caller()
    await caller.call(node.address, Echo("fills the pool"))
    (stale,) = caller._pool._connections
    stale._writer.transport.pause_reading()  # As if the peer's machine had lost power.
    await server.close()
    await network.node(listen=node.address)
    stale._writer.transport.resume_reading()
    assert stale.is_open
    if as_stream:
        assert await upload(caller, node.address, 2, 10) == 20
    else:
        assert await caller.call(node.address, Echo("again")) == Text("again")


async def test_a_slow_handler_is_not_a_dead_one(network):
    node, _ = await network.node()
    reply = await network.caller().call(node.address, Echo("late", 0.8), idle_seconds=0.3)
    assert reply == Text("late")


async def test_a_silent_peer_times_out_a_call_and_a_blocked_send(network, monkeypatch):
    (node, server), caller = await network.node(), network.caller()
    server.on_stream(Act, lambda *_: asyncio.Future())
    monkeypatch.setattr(server_module, "_MIN_KEEP_ALIVE_MS", 10**7)
    with pytest.raises(UnreachableError, match="stopped answering"):
        await caller.call(node.address, Echo("never", 1000), idle_seconds=0.3)
    with pytest.raises(UnreachableError, match="stopped answering"):
        async with caller.stream(node.address, Act(), idle_seconds=0.3) as channel:
            while True:
                await channel.send(Piece(), bytes(PIECE_BYTES))


async def test_a_process_that_was_stalled_does_not_blame_its_peer():
    async with patience(0.2):
        time.sleep(0.5)
        await asyncio.sleep(0.01)
    with pytest.raises(TimeoutError):
        async with patience(0.05):
            await asyncio.Future()


async def test_a_peer_that_breaks_the_protocol_is_named(network, monkeypatch):
    node, _ = await network.node()
    monkeypatch.setattr(Connection, "send_keep_alive", lambda self: self._writer.write(b"\xff" * 8))
    with pytest.raises(ProtocolError, match=f"{node.address} broke the protocol"):
        await download(network.caller(), node.address, 1, 1)


async def test_an_absent_or_mute_node_is_named(network):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        with pytest.raises(UnreachableError, match=f"{address}: Connection refused"):
            await network.caller().call(address, Act())
        holder.listen()
        with pytest.raises(UnreachableError, match=f"{address}: no answer"):
            await network.caller().call(address, Act(), idle_seconds=0.1)
        with pytest.raises(UsageError, match=f"Cannot listen on {address}"):
            await network.node(listen=address)


@pytest.mark.parametrize("text", ["", "host", ":80", "a:b", "a:70000", "http://a:1", "a..b:1"])
def test_a_malformed_address_is_refused(text):
    with pytest.raises(UsageError, match="HOST:PORT"):
        split_address(text)


def test_an_ipv6_host_goes_in_brackets():
    assert split_address("[::1]:7400") == ("::1", 7400)
