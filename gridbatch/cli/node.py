"""The commands that run nodes: `node`, `cluster` and `token`."""

import contextlib
import enum
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import typer

from gridbatch.cli.parsing import checked_address, parsed_option
from gridbatch.cluster.launch.node_options import (
    ANY_LOOPBACK_PORT,
    DEFAULT_HTTP,
    DEFAULT_MASTER,
    DEFAULT_NAMENODE,
    NodeOptions,
    Role,
    parse_memory,
)
from gridbatch.model.errors import UsageError
from gridbatch.model.units import parse_bytes_per_second, parse_seconds
from gridbatch.net.addresses import split_address

# Not the embedded cluster's folder, so that commands without --address still work beside nodes.
NODES_FOLDER = Path("gridbatch-data")

_DEFAULT_LISTEN = {
    Role.NAMENODE: DEFAULT_NAMENODE,
    Role.MASTER: DEFAULT_MASTER,
    Role.WORKER: ANY_LOOPBACK_PORT,
}
_OWN_FLAGS = {
    Role.NAMENODE: ("chunks", "replicas", "dead_after", "recover", "accept_loss"),
    Role.MASTER: ("namenode", "http", "backup_tasks"),
    Role.WORKER: ("master", "slots", "memory", "rack"),
}

commands = typer.Typer()


class LogLevel(enum.StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def _host_or_address(text: str) -> str:
    split_address(text, default_port=0)
    return text


def _peer_rate(text: str) -> tuple[str, float]:
    peer, equals, rate = text.partition("=")
    if not equals:
        raise UsageError(f"{text!r} is not HOST[:PORT]=RATE, such as '10.0.0.5=50Mbit'.")
    return _host_or_address(peer), parse_bytes_per_second(rate)


def _count(help: str) -> object:
    return typer.Option(min=1, metavar="N", help=help)


def _file(help: str) -> object:
    return typer.Option(metavar="FILE", help=help)


Chunks = Annotated[int | None, _count("Name node: an indexed table's chunks. [default: 64]")]
Replicas = Annotated[int | None, _count("Name node: copies of each chunk. [default: 3]")]
Memory = Annotated[
    int | None, parsed_option(parse_memory, "SIZE", "Worker: memory for its tasks, such as 2GiB.")
]
LinkRate = Annotated[
    float | None,
    parsed_option(parse_bytes_per_second, "RATE", "Limit each direction, such as to 250Mbit."),
]
TokenFile = Annotated[
    Path | None, _file("The cluster's token. Else GRIDBATCH_TOKEN, else this user's token file.")
]


@commands.command()
def node(
    context: typer.Context,
    role: Annotated[Role, typer.Option(help="What this node does.")],
    listen: Annotated[
        str | None,
        parsed_option(
            checked_address,
            "HOST:PORT",
            "Where to listen. [default: 127.0.0.1, on port 7401 for the name node, 7400 for the"
            " master and any free port for a worker]",
        ),
    ] = None,
    advertise: Annotated[
        str | None,
        parsed_option(_host_or_address, "HOST[:PORT]", "Where others connect, if not --listen."),
    ] = None,
    data_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help=f"Its own data. [default: under ./{NODES_FOLDER}]"),
    ] = None,
    chunks: Chunks = None,
    replicas: Replicas = None,
    dead_after: Annotated[
        float | None,
        parsed_option(
            parse_seconds, "TIME", "Name node: the silence that means a worker died. [default: 30s]"
        ),
    ] = None,
    recover: Annotated[
        bool | None,
        typer.Option(
            "--recover",
            help="Name node: in an empty directory, rebuild the catalog from the workers.",
        ),
    ] = None,
    accept_loss: Annotated[
        bool | None,
        typer.Option("--accept-loss", help="With --recover: go on even if commits may be missing."),
    ] = None,
    namenode: Annotated[
        str | None,
        parsed_option(
            checked_address, "HOST:PORT", f"Master: the name node. [default: {DEFAULT_NAMENODE}]"
        ),
    ] = None,
    http: Annotated[
        str | None,
        parsed_option(
            checked_address, "HOST:PORT", f"Master: the status page. [default: {DEFAULT_HTTP}]"
        ),
    ] = None,
    backup_tasks: Annotated[
        bool | None, typer.Option(help="Master: race a second copy of slow tasks. [default: on]")
    ] = None,
    master: Annotated[
        str | None,
        parsed_option(
            checked_address, "HOST:PORT", f"Worker: the master. [default: {DEFAULT_MASTER}]"
        ),
    ] = None,
    slots: Annotated[int | None, _count("Worker: tasks at once. [default: usable cores]")] = None,
    memory: Memory = None,
    rack: Annotated[
        str | None, typer.Option(metavar="NAME", help="Worker: replicas spread over racks.")
    ] = None,
    link_rate: LinkRate = None,
    peer_rate: Annotated[
        list[str] | None,
        parsed_option(_peer_rate, "HOST[:PORT]=RATE", "Limit traffic with one peer. Repeatable."),
    ] = None,
    token_file: TokenFile = None,
    tls_cert: Annotated[Path | None, _file("Its TLS certificate. Else GRIDBATCH_TLS_CERT.")] = None,
    tls_key: Annotated[
        Path | None, _file("That certificate's key. Else GRIDBATCH_TLS_KEY.")
    ] = None,
    tls_ca: Annotated[Path | None, _file("The cluster's authority. Else GRIDBATCH_TLS_CA.")] = None,
    log_level: Annotated[LogLevel, typer.Option(help="What to log on stderr.")] = LogLevel.INFO,
) -> None:
    """Run one node of a cluster.

    Roles start in any order and wait for one another. SIGTERM or Ctrl-C stops a node cleanly.

    \b
    Examples:
      gridbatch node --role namenode
      gridbatch node --role master
      gridbatch node --role worker --master 10.0.0.1:7400 --listen 10.0.0.2:7402
    """
    import logging

    from gridbatch.cluster.launch.folders import claim_node_dir
    from gridbatch.cluster.launch.roles import log_to_stderr, run_node
    from gridbatch.net.credentials import Credentials, find_tls, find_token

    _refuse_other_roles_flags(context, role)
    if accept_loss and not recover:
        context.fail("--accept-loss goes with --recover.")
    try:
        tls = find_tls(tls_cert, tls_key, tls_ca)
    except UsageError as error:
        context.fail(str(error))
    credentials = Credentials(find_token(token_file=token_file), tls)
    log_to_stderr(role, log_level.upper())
    log = logging.getLogger(__name__)

    @contextlib.asynccontextmanager
    async def page(address: str) -> AsyncIterator[None]:
        from gridbatch.dashboard.server import serving_page

        async with serving_page(http or DEFAULT_HTTP, address, credentials) as link:
            log.info("The status page is at %s", link)
            yield

    with (
        contextlib.nullcontext(data_dir) if data_dir else claim_node_dir(NODES_FOLDER, role) as path
    ):
        options = NodeOptions(
            role,
            str(path.absolute()),
            listen=listen or _DEFAULT_LISTEN[role],
            advertise=advertise,
            link_bytes_per_second=link_rate,
            peer_bytes_per_second=dict(peer_rate or ()),  # type: ignore[arg-type]
            chunks=chunks,
            replicas=replicas,
            dead_after_seconds=dead_after or NodeOptions.dead_after_seconds,
            recovers=bool(recover),
            accepts_loss=bool(accept_loss),
            namenode=namenode or DEFAULT_NAMENODE,
            backup_tasks=backup_tasks is not False,
            master=master or DEFAULT_MASTER,
            slots=slots,
            memory_bytes=memory,
            rack=rack,
        )
        log.info("Starting, with its data in %s", options.data_dir)
        run_node(
            options,
            credentials,
            lambda address: log.info("Ready at %s", address),
            page if role is Role.MASTER else contextlib.nullcontext,
        )


def _refuse_other_roles_flags(context: typer.Context, role: Role) -> None:
    for owner, names in _OWN_FLAGS.items():
        for name in names:
            if owner is not role and context.params[name] is not None:
                context.fail(f"--{name.replace('_', '-')} is for --role {owner}, not {role}.")


@commands.command()
def cluster(
    workers: Annotated[int, _count("Worker processes.")] = 4,
    slots: Annotated[int, _count("Tasks at once on each worker.")] = 1,
    memory: Memory = None,
    link_rate: LinkRate = None,
    chunks: Chunks = None,
    replicas: Replicas = None,
    data_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the tables here. Without it, they go at the end."),
    ] = None,
    listen: Annotated[
        str,
        parsed_option(
            checked_address, "HOST:PORT", "The master's address; port 0 is any free one."
        ),
    ] = DEFAULT_MASTER,
    http: Annotated[
        str | None,
        parsed_option(
            checked_address,
            "HOST:PORT",
            f"The status page. [default: {DEFAULT_HTTP}, or any free port with another --listen]",
        ),
    ] = None,
    token_file: TokenFile = None,
) -> None:
    """Run a whole cluster on this machine, until Ctrl-C.

    \b
    Example:
      gridbatch cluster --workers 4 --data-dir tables --link-rate 250Mbit
    """
    import asyncio

    from gridbatch.cluster.launch.local import LocalCluster
    from gridbatch.cluster.launch.roles import run_until_signalled
    from gridbatch.dashboard.server import serving_page
    from gridbatch.net.credentials import find_token

    local = LocalCluster(
        workers,
        slots,
        link_rate,
        data_dir,
        memory=memory,
        replicas=replicas,
        chunks=chunks,
        token=find_token(token_file=token_file),
        listen=listen,
    )
    page_address = http or (DEFAULT_HTTP if listen == DEFAULT_MASTER else ANY_LOOPBACK_PORT)

    async def serve() -> None:
        async with local, serving_page(page_address, local.address, local.credentials) as link:
            typer.echo(f"export GRIDBATCH_ADDRESS={local.address}")
            typer.echo(f"The status page is at {link}", err=True)
            fate = f"stay in {local.data_dir}" if data_dir else "go with it; --data-dir keeps them"
            typer.echo(f"The cluster is ready. Ctrl-C stops it. Its tables {fate}.", err=True)
            await asyncio.Future()

    run_until_signalled(serve)


@commands.command()
def token(
    read_only: Annotated[
        bool,
        typer.Option("--read-only", help="Print the key to the status page and metrics instead."),
    ] = False,
    token_file: TokenFile = None,
) -> None:
    """Print the token, making one if there is none.

    Every node and client of a cluster needs the same token. Whoever holds it can run any code on
    the workers.

    \b
    Example:
      gridbatch token | ssh other-machine 'umask 077; cat > cluster.token'
    """
    from gridbatch.dashboard.key import read_only_key
    from gridbatch.net.credentials import find_token

    found = find_token(token_file=token_file)
    print(read_only_key(found) if read_only else found)
