"""Opening a connection: agree on the protocol, start TLS, and prove the token both ways.

Until a peer's proof has been checked, only fields of a fixed size are read from it.
"""

import asyncio
import hmac
import secrets
import ssl
import struct

from gridbatch.model import codec
from gridbatch.model.errors import AuthenticationError, ProtocolError, VersionError
from gridbatch.model.values import value
from gridbatch.net.credentials import TLS_VARIABLES, TOKEN_VARIABLE, Credentials, tls_context

PROTOCOL_VERSION = 1
HANDSHAKE_SECONDS = 10.0
_MAGIC = b"GRDB"
_NONCE_BYTES = 16
_OPENING = struct.Struct(f">4sH?{_NONCE_BYTES}s")
_PROOF_BYTES = 32
_GREETING_LENGTH = struct.Struct(">H")


@value
class Greeting:
    """Who one side is. It is told only to a peer that has proved the token."""

    incarnation: str
    cluster_id: str | None
    address: str | None

    def may_join(self, cluster_id: str | None) -> bool:
        return cluster_id is None or self.cluster_id in (None, cluster_id)


@value
class Handshake:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    credentials: Credentials
    own: Greeting
    peer_name: str

    async def as_caller(self, host: str) -> Greeting:
        opening = self._send_opening()
        answer = await self._receive_opening()
        self._check_opening(answer)
        try:
            if self.credentials.tls:
                context = tls_context(self.credentials.tls, server_side=False)
                await self.writer.start_tls(context, server_hostname=host)
            # The caller goes first, so a stranger who connects gets nothing to guess a token from.
            self.writer.write(self._proof(b"caller", opening + answer))
            proof = await self.reader.readexactly(_PROOF_BYTES)
        except ssl.SSLError as error:
            raise AuthenticationError(f"TLS with {self.peer_name} failed: {error}") from error
        if not hmac.compare_digest(proof, self._proof(b"server", opening + answer)):
            raise self._other_token()
        return await self._exchange_greetings()

    async def as_server(self) -> Greeting:
        opening = await self._receive_opening()
        answer = self._send_opening()
        self._check_opening(opening)
        if self.credentials.tls:
            await self.writer.start_tls(tls_context(self.credentials.tls, server_side=True))
        proof = await self.reader.readexactly(_PROOF_BYTES)
        if not hmac.compare_digest(proof, self._proof(b"caller", opening + answer)):
            self.writer.write(bytes(_PROOF_BYTES))
            raise self._other_token()
        self.writer.write(self._proof(b"server", opening + answer))
        return await self._exchange_greetings()

    def _send_opening(self) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        opening = _OPENING.pack(_MAGIC, PROTOCOL_VERSION, bool(self.credentials.tls), nonce)
        self.writer.write(opening)
        return opening

    async def _receive_opening(self) -> bytes:
        if await self.reader.readexactly(len(_MAGIC)) != _MAGIC:
            raise ProtocolError(f"{self.peer_name} does not speak the gridbatch protocol.")
        return _MAGIC + await self.reader.readexactly(_OPENING.size - len(_MAGIC))

    def _check_opening(self, opening: bytes) -> None:
        _, version, uses_tls, _ = _OPENING.unpack(opening)
        if version != PROTOCOL_VERSION:
            raise VersionError(
                f"{self.peer_name} speaks version {version} of the gridbatch protocol, and this"
                f" program version {PROTOCOL_VERSION}. Install the same release on both."
            )
        if uses_tls != bool(self.credentials.tls):
            sides = (
                "TLS, and this program does not" if uses_tls else "no TLS, and this program does"
            )
            raise AuthenticationError(
                f"{self.peer_name} uses {sides}. Give both sides TLS files, or neither"
                f" ({', '.join(TLS_VARIABLES)}, or a node's --tls flags)."
            )

    def _proof(self, side: bytes, openings: bytes) -> bytes:
        key = self.credentials.token.encode(errors="surrogateescape")
        return hmac.digest(key, side + openings, "sha256")

    def _other_token(self) -> AuthenticationError:
        return AuthenticationError(
            f"{self.peer_name} has a different token. `gridbatch token` prints a machine's token;"
            f" give the cluster's to each program through {TOKEN_VARIABLE} or the token file."
        )

    async def _exchange_greetings(self) -> Greeting:
        encoded = codec.encode(self.own)
        self.writer.write(_GREETING_LENGTH.pack(len(encoded)) + encoded)
        (length,) = _GREETING_LENGTH.unpack(await self.reader.readexactly(_GREETING_LENGTH.size))
        peer = codec.decode(Greeting, await self.reader.readexactly(length))
        if not peer.may_join(self.own.cluster_id):
            raise AuthenticationError(
                f"{self.peer_name} belongs to another cluster, {peer.cluster_id}; this program"
                f" belongs to {self.own.cluster_id}. Check the address, and that each node was"
                " started on its own data directory."
            )
        return peer
