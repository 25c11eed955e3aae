"""Stands in for systemctl on a machine of the guide's test, whose root is the working directory.

It starts a unit's own ExecStart, with the unit's own environment, and stops it as systemd would.
"""

import configparser
import contextlib
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil


def rooted(text):
    """Move the paths of a real machine into the working directory."""
    return re.sub(r"(?<![\w.])/(etc|usr|var)/", r"./\1/", text)


def start(unit):
    parser = configparser.ConfigParser(interpolation=None)
    text = Path(f"etc/systemd/system/{unit}.service").read_text()
    parser.read_string(rooted(text).replace("\\\n", " "))
    service = parser["Service"]
    lines = [service["Environment"], *Path(service["EnvironmentFile"]).read_text().splitlines()]
    environment = dict(line.split("=", 1) for line in lines)
    Path("var/lib", service["StateDirectory"]).mkdir(parents=True, exist_ok=True)
    command = []
    for word in shlex.split(service["ExecStart"]):
        if re.fullmatch(r"\$\w+", word):
            command += environment.get(word[1:], "").split()
        else:
            command.append(re.sub(r"\$\{(\w+)\}", lambda found: environment[found[1]], word))
    with open(f"{unit}.log", "a") as log:
        process = subprocess.Popen(
            command,
            env=environment | {"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    Path(f"{unit}.pid").write_text(str(process.pid))


def stop(pid_file):
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(pid_file.read_text()))
        process.terminate()
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    pid_file.unlink()


if __name__ == "__main__":
    verb, *units = [word for word in sys.argv[1:] if word != "--now"]
    assert verb in ("daemon-reload", "start", "stop", "restart") or "--now" in sys.argv
    for unit in units:
        if verb in ("stop", "restart", "disable"):
            stop(Path(f"{unit}.pid"))
        if verb in ("start", "restart", "enable"):
            start(unit)
