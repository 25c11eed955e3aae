"""Network addresses, written `host:port`, with an IPv6 host in brackets."""

import ipaddress
import re
import socket

from gridbatch.model.errors import UsageError

_ADDRESS = re.compile(r"(?:\[([\w:.%]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::(\d{1,5}))?", re.A)


def split_address(address: str, default_port: int | None = None) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    port = int(match[3]) if match and match[3] else default_port
    if not match or port is None or port > 65535:
        raise UsageError(f"{address!r} is not an address: give HOST:PORT, such as '10.0.0.5:7400'.")
    return match[1] or match[2], port


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def means_this_machine(host: str) -> bool:
    """Whether `host` is loopback or a wildcard, so that it leads every machine to itself."""
    try:
        found = socket.getaddrinfo(host, None)
    except socket.gaierror:
        return False
    ips = [ipaddress.ip_address(entry[4][0]) for entry in found]
    return all(ip.is_loopback or ip.is_unspecified for ip in ips)
