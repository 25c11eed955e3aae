"""A PostgreSQL server of our own, on loopback, for the benchmarks and the tests."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

PASSWORD = "hunter2-of-ann"


def find_programs() -> Path | None:
    """The folder of the server's programs. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    return Path(found).resolve().parent if found else None


@contextlib.contextmanager
def postgres_server(programs: Path) -> Iterator[str]:
    """Yield its URI."""
    with tempfile.TemporaryDirectory(prefix="gridbatch-postgres-") as folder:
        (Path(folder) / "password").write_text(PASSWORD)
        place = {"cwd": folder}
        if os.geteuid() == 0:  # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            place |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
            for path in (folder, f"{folder}/password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        setup = ["-D", "data", "-U", "ann", "-A", "scram-sha-256", "--pwfile=password"]
        setup += ["-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [programs / "initdb", *setup], check=True, stdout=subprocess.DEVNULL, **place
        )
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port)]
        command += ["-k", "", "-c", "log_min_messages=fatal"]
        with subprocess.Popen(command, **place) as server:
            try:
                ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
                while subprocess.run([*ready, "-U", "ann"], check=False).returncode:
                    if server.poll() is not None:
                        raise RuntimeError("PostgreSQL did not start.")
                yield f"postgresql://ann:{PASSWORD}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)
