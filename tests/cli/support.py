import contextlib
import csv
import io
import json
import subprocess
import sys
import time
from dataclasses import dataclass

GRIDBATCH = [sys.executable, "-m", "gridbatch"]


@dataclass(frozen=True)
class Outcome:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return list(csv.reader(io.StringIO(self.out, newline="")))


@contextlib.contextmanager
def started(*arguments, **options):
    """The command as a process of its own, which does not outlive the block."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen([*GRIDBATCH, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finished(*arguments, status=0, **options):
    with started(*arguments, **options) as process:
        outcome = Outcome(*process.communicate())
    assert process.returncode == status, outcome.err
    return outcome


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value
