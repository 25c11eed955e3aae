"""Random identifiers, safe to use as file names."""

import secrets


def new_id() -> str:
    """Return 16 hex digits. They come from the system, so a seeded `random` cannot repeat one."""
    return secrets.token_hex(8)
