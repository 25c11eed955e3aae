"""Each engine is measured alone, in a process of its own, on the same cores."""

import os
import subprocess
import sys

from bench.peers.inputs import CORES

# These look up outside hosts of their own accord, so they get a network of loopback alone.
_ISOLATED_ENGINES = ("spark", "dask")
_ISOLATION = (
    *("unshare", "--user", "--map-root-user", "--net"),
    *("sh", "-c", 'ip link set dev lo up && exec "$@"', "isolation"),
)


def keep_to_cores() -> None:
    """Confine this process, and those that it starts."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])


def run_python(engine: str, *arguments: str, stdin: bytes = b"") -> None:
    prefix = _ISOLATION if engine in _ISOLATED_ENGINES else ()
    environment = os.environ | {
        "POLARS_MAX_THREADS": str(CORES),
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    subprocess.run([*prefix, sys.executable, *arguments], env=environment, input=stdin, check=True)
