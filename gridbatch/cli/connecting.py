"""The flags that say which cluster to use, and the connection to it."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gridbatch.cli.command import flag_of
from gridbatch.cli.parsing import checked_address, parsed_option
from gridbatch.cluster.launch.node_options import DEFAULT_MASTER
from gridbatch.model.errors import UsageError
from gridbatch.model.units import parse_bytes

if TYPE_CHECKING:
    from gridbatch.client.admin import Admin
    from gridbatch.sync import Grid


@dataclass(frozen=True)
class Connection:
    address: Annotated[
        str | None,
        parsed_option(
            checked_address,
            "HOST:PORT",
            "A cluster's master. Else GRIDBATCH_ADDRESS, else the command runs on this machine.",
        ),
    ] = None
    data_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="With no cluster: where tables lie. Else GRIDBATCH_DATA_DIR, else ./.gridbatch.",
        ),
    ] = None
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The cluster's token. Else GRIDBATCH_TOKEN, else this user's own."
        ),
    ] = None

    @property
    def master(self) -> str | None:
        """None for an embedded cluster."""
        return self.address or os.environ.get("GRIDBATCH_ADDRESS") or None

    def require_cluster(self, purpose: str) -> None:
        if not self.master:
            raise UsageError(
                f"{purpose} needs a running cluster: give --address or set GRIDBATCH_ADDRESS. A"
                f" master listens at {DEFAULT_MASTER} unless it was told otherwise."
            )

    def arguments(self) -> dict[str, Any]:
        """Return the arguments of `connect`."""
        from gridbatch.net.credentials import find_token

        given = dataclasses.asdict(self)
        for name in ("data_dir", "slots", "memory"):
            if self.master and given.get(name):
                origin = "--address" if self.address else "GRIDBATCH_ADDRESS"
                raise UsageError(
                    f"{flag_of(name)} is for work without a cluster, but {origin} names"
                    f" the one at {self.master}."
                )
        return {"token": find_token(token_file=given.pop("token_file")), **given}

    @contextlib.contextmanager
    def open(self, *, uses_tables: bool = True) -> Iterator["Grid"]:
        """Work that uses no stored table keeps out of ./.gridbatch, which another may hold."""
        from gridbatch import sync

        arguments = self.arguments()
        with contextlib.ExitStack() as stack:
            if not (uses_tables or self.master or self.data_dir):
                scratch = tempfile.TemporaryDirectory(prefix="gridbatch-")
                arguments["data_dir"] = stack.enter_context(scratch)
                arguments["shared"] = False
            yield stack.enter_context(sync.connect(**arguments))


@dataclass(frozen=True)
class JobConnection(Connection):
    slots: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="With no cluster: tasks at once. [default: usable cores]"
        ),
    ] = None
    memory: Annotated[
        int | None,
        parsed_option(parse_bytes, "SIZE", "With no cluster: memory for them all, such as 2GiB."),
    ] = None


def admin(grid: "Grid") -> "Admin":
    from gridbatch.client.admin import Admin  # Slow to load, and `--help` does without it.

    return Admin(grid)


def records_made(grid: "Grid") -> int:
    """Count what the latest job wrote or saved, its rejects included."""
    assert grid.last_job is not None
    return grid.last_job.records
