"""A small service, and real servers and callers on loopback, for the tests of the protocol."""

import asyncio
import contextlib
from dataclasses import dataclass

from gridbatch.net.credentials import Credentials
from gridbatch.net.endpoint import Endpoint
from gridbatch.net.messages import Done, Message, Request
from gridbatch.net.server import Server
from gridbatch.net.shaping import Link

TOKEN = "the token of the tests"


@dataclass(frozen=True)
class Text(Message):
    text: str


@dataclass(frozen=True)
class Echo(Request[Text]):
    text: str
    seconds: float = 0.0


@dataclass(frozen=True)
class Act(Request[Done]):
    """Each test gives this one its own handler."""


@dataclass(frozen=True)
class Piece(Message):
    pass


@dataclass(frozen=True)
class Download(Message):
    pieces: int
    piece_bytes: int


@dataclass(frozen=True)
class Upload(Message):
    pass


async def echo(request):
    await asyncio.sleep(request.seconds)
    return Text(request.text)


async def serve_download(request, channel):
    for number in range(request.pieces):
        await channel.send(Piece(), bytes([number % 256]) * request.piece_bytes)
    await channel.send(Done())


async def serve_upload(_, channel):
    await channel.send(Text(str(sum(map(len, await payloads(channel))))))


async def payloads(channel):
    found = []
    while isinstance((received := await channel.receive((Piece, Done)))[0], Piece):
        found.append(received[1])
    return found


async def download(caller, address, pieces, piece_bytes, **options):
    async with caller.stream(address, Download(pieces, piece_bytes), **options) as channel:
        return await payloads(channel)


async def upload(caller, address, pieces, piece_bytes, **options):
    async with caller.stream(address, Upload(), **options) as channel:
        await serve_download(Download(pieces, piece_bytes), channel)
        return int((await channel.receive(Text))[0].text)


class Network(contextlib.AsyncExitStack):
    def caller(self, link=None, token=TOKEN, tls=None):
        endpoint = Endpoint(Credentials(token, tls), link or Link())
        self.push_async_callback(endpoint.close)
        return endpoint

    async def node(self, link=None, tls=None, listen="127.0.0.1:0"):
        endpoint = self.caller(link, tls=tls)
        server = Server(endpoint)
        self.push_async_callback(server.close)
        server.on_call(Echo, echo)
        server.on_stream(Download, serve_download)
        server.on_stream(Upload, serve_upload)
        await server.start(listen)
        return endpoint, server
