"""Does a shaped link carry its rate over many streams, and still let heartbeats through?

    python -m bench.link_shaping [--rate 250Mbit] [--seconds 5]

One node's link is shaped. A peer streams to it, from it, and both at once, over loopback. Only
bytes that a receiver has been handed are counted.
"""

import asyncio
import contextlib
import statistics
import time
from collections import Counter
from dataclasses import dataclass

import typer
import uvloop

from bench.report import Ratio, plot_ratios, print_ratios, print_table
from gridbatch.model.ids import new_id
from gridbatch.model.units import parse_bytes_per_second
from gridbatch.net.channel import PIECE_BYTES, Channel
from gridbatch.net.credentials import Credentials
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Done, Message, Request
from gridbatch.net.server import Server
from gridbatch.net.shaping import Link

STREAM_COUNTS = (1, 8, 32)
WARM_UP_SECONDS = 1.0
HEARTBEAT_SECONDS = 0.05
TOLERANCE = 0.03
MBIT = 1e6 / 8


@dataclass(frozen=True)
class Flow(Message):
    direction: str
    """As the shaped node sees it: "in" or "out"."""


@dataclass(frozen=True)
class Heartbeat(Request[Done]):
    pass


async def measure(
    rate: float, directions: tuple[str, ...], streams: int, seconds: float
) -> tuple[dict[str, float], list[float]]:
    """Return the bytes a second in each direction, and the heartbeats' round trips in seconds."""
    delivered: Counter[str] = Counter()

    async def move(flow: Flow, channel: Channel, sends_when: str = "out") -> None:
        piece = bytes(PIECE_BYTES)
        while flow.direction == sends_when:
            await channel.send(flow, piece)
        while True:
            _, payload = await channel.receive(Flow)
            delivered[flow.direction] += len(payload)

    async def open_flow(flow: Flow) -> None:
        async with peer.stream(address, flow) as channel:
            await move(flow, channel, sends_when="in")

    async def answer(_: Heartbeat) -> Done:
        return Done()

    credentials = Credentials(new_id())
    server, peer = Server(Endpoint(credentials, Link(rate))), Endpoint(credentials, Link())
    server.on_stream(Flow, move)
    server.on_call(Heartbeat, answer)
    address = await server.start("127.0.0.1:0")
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(server.close)
        stack.push_async_callback(peer.close)
        group = await stack.enter_async_context(asyncio.TaskGroup())
        for direction in directions * streams:
            stack.callback(group.create_task(open_flow(Flow(direction))).cancel)
        await asyncio.sleep(WARM_UP_SECONDS)
        delivered.clear()
        round_trips, start = [], time.monotonic()
        while (sent_at := time.monotonic()) < start + seconds:
            await peer.call(address, Heartbeat())
            round_trips.append(time.monotonic() - sent_at)
            await asyncio.sleep(HEARTBEAT_SECONDS)
        return {name: delivered[name] / (sent_at - start) for name in directions}, round_trips


def main(rate: str = "250Mbit", seconds: float = 5.0) -> None:
    limit = parse_bytes_per_second(rate)
    ratios, heartbeats = [], []
    for streams in STREAM_COUNTS:
        for directions in (("in",), ("out",), ("in", "out")):
            rates, round_trips = uvloop.run(measure(limit, directions, streams, seconds))
            case = f"{streams} {' + '.join(directions)}"
            for direction, measured in rates.items():
                name = f"{case}: {direction}" if len(directions) > 1 else case
                bounds = (1 - TOLERANCE, 1 + TOLERANCE)
                ratios.append(Ratio(name, measured / MBIT, limit / MBIT, "Mbit/s", *bounds))
            delays = (statistics.median(round_trips), max(round_trips))
            heartbeats.append((case, *(f"{1000 * delay:.1f} ms" for delay in delays)))
    title = f"Streams through a link shaped to {rate}"
    print_ratios(title, ratios, reference="limit")
    print_table("Heartbeat round trips", ("streams", "median", "worst"), heartbeats)
    plot_ratios("link_shaping", title, ratios, "delivered / limit")


if __name__ == "__main__":
    typer.run(main)
