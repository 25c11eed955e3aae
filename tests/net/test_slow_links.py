"""Messages that take longer to cross a link than a peer may be silent for."""

import asyncio
import contextlib

import pytest
import uvloop

from gridbatch.model.errors import UnreachableError
from gridbatch.model.units import KIB
from gridbatch.net.addresses import split_address
from tests.net.nodes import Echo, Network, Text

IDLE_SECONDS = 1.0
PIECE_BYTES, PIECE_SECONDS = 16 * KIB, 0.02
LONG_TEXT = "x" * int(1.5 * IDLE_SECONDS / PIECE_SECONDS * PIECE_BYTES)


async def slow_uplink(network, address, num_pieces=10**9):
    """Return the address of a relay that passes on so many pieces of what callers send, slowly."""

    async def copy(reader, writer, seconds, num_pieces):
        with contextlib.suppress(OSError):
            while num_pieces and (data := await reader.read(PIECE_BYTES)):
                writer.write(data)
                num_pieces -= 1
                await asyncio.sleep(seconds)

    async def relay(reader, writer):
        node_reader, node_writer = await asyncio.open_connection(*split_address(address))
        network.callback(writer.close)
        network.callback(node_writer.close)
        await asyncio.gather(
            copy(reader, node_writer, PIECE_SECONDS, num_pieces), copy(node_reader, writer, 0, -1)
        )

    listener = await asyncio.start_server(relay, "127.0.0.1", 0)
    network.callback(listener.close)
    return f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"


def test_a_long_request_over_tls_gets_through_and_one_that_stalls_times_out(certify):
    async def ask(network, address):
        caller = network.caller(tls=tls)
        return await caller.call(address, Echo(LONG_TEXT), idle_seconds=IDLE_SECONDS)

    async def stall(network, node):
        with pytest.raises(UnreachableError, match="stopped answering"):
            await ask(network, await slow_uplink(network, node.address, num_pieces=20))

    async def scenario():
        async with Network() as network:
            node, _ = await network.node(tls=tls)
            slow = await slow_uplink(network, node.address)
            reply, _ = await asyncio.gather(ask(network, slow), stall(network, node))
            assert reply == Text(LONG_TEXT)

    tls = certify("ours")
    uvloop.run(scenario())
