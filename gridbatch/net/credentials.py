"""What a node proves itself with: the cluster's token and, optionally, TLS files."""

import contextlib
import functools
import os
import secrets
import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from gridbatch.model.disk import flush_to_disk
from gridbatch.model.errors import UsageError

TOKEN_VARIABLE = "GRIDBATCH_TOKEN"
TLS_VARIABLES = ("GRIDBATCH_TLS_CERT", "GRIDBATCH_TLS_KEY", "GRIDBATCH_TLS_CA")


@dataclass(frozen=True)
class TlsFiles:
    """PEM files: this side's certificate and key, and the authority that signed every side's."""

    cert: str | Path
    key: str | Path
    ca: str | Path


@dataclass(frozen=True)
class Credentials:
    token: str = field(repr=False)
    tls: TlsFiles | None = None


@functools.cache
def tls_context(files: TlsFiles, *, server_side: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server_side else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        # The empty password makes an encrypted key an error instead of a prompt.
        context.load_cert_chain(files.cert, files.key, password="")
        context.load_verify_locations(files.ca)
    except OSError as error:
        raise UsageError(
            f"Cannot load the TLS certificate {files.cert}, key {files.key}"
            f" and authority {files.ca}: {error}"
        ) from error
    return context


def find_tls(
    cert: str | Path | None = None, key: str | Path | None = None, ca: str | Path | None = None
) -> TlsFiles | None:
    """Return the given files, with the environment's for those not given, or else None."""
    paths = {
        variable: given or os.environ.get(variable)
        for given, variable in zip((cert, key, ca), TLS_VARIABLES, strict=True)
    }
    if not any(paths.values()):
        return None
    if missing := [variable for variable, path in paths.items() if not path]:
        raise UsageError(
            "TLS needs a certificate, its key and an authority: give --tls-cert, --tls-key and"
            f" --tls-ca to a node, or set {' and '.join(missing)}."
        )
    return TlsFiles(*(Path(path).absolute() for path in paths.values() if path))


def default_token_file() -> Path:
    config_dir = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(config_dir, "gridbatch", "token")


def find_token(token: str | None = None, token_file: str | Path | None = None) -> str:
    """Return `token`, else the file's, else the environment's, else the user's own."""
    if token is not None:
        return _stripped(token, "The token")
    if token_file is None and (from_environment := os.environ.get(TOKEN_VARIABLE)):
        return _stripped(from_environment, TOKEN_VARIABLE)
    path = default_token_file() if token_file is None else Path(token_file)
    try:
        if token_file is None and not path.exists():
            _create_token_file(path)
        return _stripped(path.read_text(encoding="utf-8"), f"The token file {path}")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(
            f"Cannot use the token file {path}: {error}. {TOKEN_VARIABLE} can stand in for it."
        ) from error


def _stripped(token: str, source: str) -> str:
    if not token.strip():
        raise UsageError(f"{source} is empty.")
    return token.strip()


def _create_token_file(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # Made with mode 0600.
        print(secrets.token_hex(32), file=draft, flush=True)
        flush_to_disk(draft.fileno())
        # A link never replaces a file, so programs that start together all read the first token.
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
