"""The key that opens the status page and the metrics, and nothing else."""

import hmac


def read_only_key(token: str) -> str:
    """The token runs code, so it stays out of links, which reach logs and browsers' histories."""
    secret = token.encode(errors="surrogateescape")
    return hmac.digest(secret, b"gridbatch read-only key 1", "sha256")[:16].hex()
