import asyncio

import pytest

from gridbatch.net import shaping
from gridbatch.net.shaping import BURST_SECONDS, Link, TokenBucket
from tests.net.nodes import Echo, Text, download, upload


class Clock:
    """Stands in for `time` and `asyncio` in the shaper, so that waits are added up, not taken."""

    now = 0.0

    def monotonic(self):
        return self.now

    async def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    made = Clock()
    monkeypatch.setattr(shaping, "time", made)
    monkeypatch.setattr(shaping, "asyncio", made)
    return made


@pytest.mark.parametrize("piece_bytes", [100, 4096, 65536])
def test_the_rate_holds_when_sleeps_are_rounded(piece_bytes):
    bucket, now, num_bytes = TokenBucket(1e6), 0.0, 0
    while now < 20:
        now += round(bucket.charge(piece_bytes, now), 3)
        num_bytes += piece_bytes
    assert num_bytes / now == pytest.approx(1e6, rel=0.005)


def test_an_idle_bucket_saves_up_only_its_burst():
    bucket = TokenBucket(1000)
    assert bucket.charge(1000, now=500) == 0
    assert bucket.charge(1, now=500) == pytest.approx(1 - BURST_SECONDS)


@pytest.mark.parametrize("transfer", [download, upload])
@pytest.mark.parametrize("shaped_side", ["node", "caller"])
async def test_each_direction_of_each_side_is_shaped(network, clock, transfer, shaped_side):
    links = {"node": Link(), "caller": Link(), shaped_side: Link(1e6)}
    node, _ = await network.node(links["node"])
    await transfer(network.caller(links["caller"]), node.address, 20, 500_000)
    assert clock.now == pytest.approx(10, rel=0.02)


async def test_a_peer_is_shaped_by_its_advertised_address_or_its_host(network, clock):
    (slow, _), (other, _) = await network.node(), await network.node()
    node, _ = await network.node(Link(None, {slow.address: 1e6, "127.0.0.1": 4e6}))
    await download(slow, node.address, 8, 1_000_000)
    assert clock.now == pytest.approx(8, rel=0.02)
    await download(node, other.address, 8, 1_000_000)
    assert clock.now == pytest.approx(10, rel=0.02)


async def test_traffic_with_oneself_is_neither_shaped_nor_counted(network, clock):
    node, _ = await network.node(Link(1))
    assert await upload(node, node.address, 4, 100_000) == 400_000
    assert (clock.now, node.link.bytes_sent, node.link.bytes_received) == (0, 0, 0)


async def test_calls_pass_a_link_that_is_deep_in_debt(network):
    (node, _), caller = await network.node(Link(1)), network.caller(Link(1))
    for _ in range(3):
        assert await caller.call(node.address, Echo("x" * 9999)) == Text("x" * 9999)
    assert node.link.bytes_sent > 3 * 9999


@pytest.mark.parametrize("shaped_side", ["node", "caller"])
async def test_waiting_for_a_slow_shared_link_is_progress(network, shaped_side):
    links = {"node": Link(), "caller": Link(), shaped_side: Link(1e6)}
    (node, _), caller = await network.node(links["node"]), network.caller(links["caller"])
    transfers = [
        transfer(caller, node.address, 1, 100_000, idle_seconds=0.4)
        for transfer in (upload, download) * 10
    ]
    assert await asyncio.gather(*transfers) == [100_000, [bytes(100_000)]] * 10
