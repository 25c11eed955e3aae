"""The five machines of the deployment guide: a network namespace and a root folder each."""

import contextlib
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from tests.deploy import systemctl
from tests.namespaces import network

CHECKOUT = Path(__file__).parents[2]
_SECTION_SECONDS = 400


def guide_sections():
    """The shell commands of the guide, by heading."""
    sections = re.split(r"^## ", (CHECKOUT / "docs/deployment.md").read_text(), flags=re.M)
    found = {text.split("\n")[0]: re.findall(r"```sh\n(.*?)```", text, re.S) for text in sections}
    return {heading: "".join(blocks) for heading, blocks in found.items() if blocks}


class Machines:
    def __init__(self, folder, hosts):
        self.hosts = {host.ip: host for host in hosts}
        self.roots = {ip: folder / ip for ip in self.hosts}
        self.unread = guide_sections()
        self._head, self._tools = hosts[0], folder / "tools"
        for root in self.roots.values():
            for path in ("etc/systemd/system", "usr/local/bin", "var/backups"):
                (root / path).mkdir(parents=True)
        checkout = self.roots[self._head.ip]
        shutil.copytree(CHECKOUT / "deploy", checkout / "deploy")
        _script(checkout / "dist/gridbatch", f'exec {_python("-m", "gridbatch")} "$@"')
        _script(self._tools / "systemctl", f'exec {_python(systemctl.__file__)} "$@"')
        for needs_real_root in ("useradd", "chgrp"):
            _script(self._tools / needs_real_root, "")
        logins = "".join(
            f'{ip}) shift; cd {shlex.quote(str(self.roots[ip]))} && exec {_login(host)} "$*";;\n'
            for ip, host in self.hosts.items()
        )
        _script(self._tools / "ssh", f'case "$1" in\n{logins}esac\nexit 255')
        (checkout / "shell-state").touch()

    def follow(self, heading):
        return self.shell(self.unread.pop(heading)).stdout

    def shell(self, commands, check=True):
        """Run in the administrator's shell on the head, which keeps its variables and functions."""
        root = self.roots[self._head.ip]
        keep = "{ declare -f; export -p; } > shell-state"
        script = f". ./shell-state\n{systemctl.rooted(commands)}\n{keep}"
        path = os.pathsep.join([str(self._tools), str(root / "usr/local/bin"), os.environ["PATH"]])
        finished = self._head.run(
            *("bash", "-euo", "pipefail", "-c", script),
            cwd=root,
            env=os.environ | {"PATH": path},
            timeout=_SECTION_SECONDS,
            check=False,
        )
        assert not (check and finished.returncode), finished.stdout + finished.stderr + self.logs()
        return finished

    def logs(self):
        paths = [path for root in self.roots.values() for path in sorted(root.glob("*.log"))]
        return "".join(f"\n{path}:\n{path.read_text()}" for path in paths)


@contextlib.contextmanager
def five_machines(folder):
    with network("head", "a", "b", "c", "d") as hosts:
        try:
            yield Machines(folder, list(hosts.values()))
        finally:
            for pid_file in sorted(folder.glob("*/*.pid"), reverse=True):
                systemctl.stop(pid_file)


def _login(host):
    """The head's shell is in the user namespace already, which cannot be entered twice."""
    return shlex.join(["nsenter", f"--target={host.pid}", "--net", "sh", "-c"])


def _python(*arguments):
    return shlex.join([sys.executable, *arguments])


def _script(path, commands):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)
