"""Every error that gridbatch raises, and how one crosses a process boundary."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass


class GridBatchError(Exception):
    """The base of every gridbatch error."""


class UsageError(GridBatchError):
    """An argument or a setting is wrong."""


class SchemaError(GridBatchError):
    """A field is unknown, or its type or value does not fit."""

    missing_field: str | None = None


class InputError(GridBatchError):
    """An input is missing, unreadable or malformed."""


class ExportError(GridBatchError):
    """An export could not be written."""


class TableNotFoundError(GridBatchError):
    """No stored table has this name."""


class TableExistsError(GridBatchError):
    """A stored table already has this name."""


class ConflictError(GridBatchError):
    """A table changed in a way that the commit cannot be applied over."""


class StorageError(GridBatchError):
    """A disk, a data directory or the catalog refused the work."""


class DataLossError(StorageError):
    """No intact replica of a chunk can be reached."""


class VersionError(GridBatchError):
    """Two programs, or a program and a stored format, are of different versions."""


class JobError(GridBatchError):
    """A job failed."""


class CheckError(JobError):
    """A record broke a rule of a `check`."""


class JobCancelledError(JobError):
    """A job was cancelled."""


class NetworkError(GridBatchError):
    """A conversation with another node failed."""


class UnreachableError(NetworkError):
    """A node refused the connection, dropped it, or stopped answering."""


class ProtocolError(NetworkError):
    """A peer sent something that the protocol does not allow."""


class AuthenticationError(NetworkError):
    """A peer has another token, or belongs to another cluster."""


@dataclass(frozen=True)
class Failure:
    """An error as plain data."""

    kind: str
    message: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, GridBatchError):
            return cls(type(error).__name__, str(error))
        return cls(GridBatchError.__name__, f"{type(error).__name__}: {error}")

    def to_error(self) -> GridBatchError:
        pending = [GridBatchError]
        while pending:
            error_class = pending.pop()
            if error_class.__name__ == self.kind:
                return error_class(self.message)
            pending += error_class.__subclasses__()
        return GridBatchError(self.message)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence, with a space before it, that offers the closest name, or else nothing."""
    by_folded = {candidate.strip().casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.strip().casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def unknown_field(name: str, known: Iterable[str], operator: str) -> SchemaError:
    fields = list(known)
    error = SchemaError(
        f"{operator}: there is no field {name!r}.{did_you_mean(name, fields)}"
        f" The fields are: {', '.join(map(repr, fields)) or 'none'}."
    )
    error.missing_field = name
    return error
