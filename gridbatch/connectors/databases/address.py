"""A database's URI, and what may be shown of it."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal, Self
from urllib.parse import unquote

from gridbatch.model.errors import UsageError

# A driver's name, as in SQLAlchemy's `postgresql+psycopg://`, is passed over.
_SCHEME = re.compile(r"(postgres(?:ql)?|sqlite)(?:\+\w+)?://", re.IGNORECASE)
_POSTGRES = re.compile(
    r"(?:(?P<user>[^:@/]*)(?::(?P<password>(?:[^@/%]|%[0-9a-fA-F]{2})*))?@)?"
    r"(?P<place>(?:(?:\[[^]@]*\]|[^:@/?,\[]*)(?::\d*)?(?:,|(?=[/?]|\Z)))*?(?:/[^@?]*)?)"
    r"(?:\?(?P<settings>\w+=[^&]*(?:&\w+=[^&]*)*))?"
)
_USER_AND_PASSWORD = re.compile(r"[^@/\s]*@")


def is_database_uri(text: object) -> bool:
    return isinstance(text, str) and _SCHEME.match(text) is not None


def split_fragment(text: str) -> tuple[str, str]:
    """Into the URI and what follows its `#`. One in the password is no such mark."""
    start = text.index("://") + len("://")
    user = _USER_AND_PASSWORD.match(text, start)
    end = text.find("#", user.end() if user else start)
    return (text, "") if end < 0 else (text[:end], text[end + 1 :])


@dataclass(frozen=True)
class Address:
    kind: Literal["postgres", "sqlite"]
    shown: str
    target: str = field(repr=False)
    """What the driver connects to: a URI, or a file's path."""
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, uri: object) -> Self:
        scheme = _SCHEME.match(uri) if isinstance(uri, str) else None
        if scheme is None:
            raise UsageError(
                "A database's URI is postgresql://user:password@host:port/name, or sqlite:///path."
            )
        rest = scheme.string[scheme.end() :]
        if scheme[1].lower() == "sqlite":
            if not rest.startswith("/") or rest == "/":
                raise UsageError("Give sqlite:///relative/path or sqlite:////absolute/path.")
            path = os.path.abspath(os.path.expanduser(rest[1:]))
            return cls("sqlite", f"sqlite:///{path}", path)
        # The driver would take part of such a password for a host, and look it up and show it.
        if (parts := _POSTGRES.fullmatch(rest)) is None:
            raise UsageError(
                "The PostgreSQL URI is not of the form postgresql://user:password@host:port/name."
                " In a password, write @ as %40, / as %2F and % as %25."
            )
        settings = [pair.partition("=") for pair in (parts["settings"] or "").split("&")]
        secrets = [parts["password"], *(value for key, _, value in settings if "password" in key)]
        spellings = {form for secret in secrets if secret for form in (secret, unquote(secret))}
        user = f"{parts['user']}@" if parts["user"] else ""
        shown = f"postgresql://{user}{parts['place']}"
        longest_first = tuple(sorted(spellings, key=len, reverse=True))
        return cls("postgres", shown, f"postgresql://{rest}", longest_first)

    def scrubbed(self, text: str) -> str:
        for secret in self.secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


def without_password(text: str) -> str:
    """Of a path, or of a `URI#TABLE`."""
    if not is_database_uri(text):
        return text
    uri, table = split_fragment(text)
    return f"{Address.of(uri).shown}#{table}"


def has_password(text: object) -> bool:
    return is_database_uri(text) and bool(Address.of(split_fragment(str(text))[0]).secrets)
