"""Machines for a test: network namespaces joined by a bridge, with no route to anything else.

    with network("head", "one") as hosts:
        hosts["head"].start("server", "--listen", hosts["head"].ip)
        hosts["one"].run("client", hosts["head"].ip)

The bridge lies in a namespace of its own, and all of them in a new user namespace, so this needs
no root and changes nothing outside. The machines share the file system.
"""

import contextlib
import os
import shutil
import signal
import subprocess

import pytest

_COMMAND_SECONDS = 120


class _Namespace:
    def __init__(self, stack, *unshare):
        """It lasts while its holder does, which ends with the pipe from this process."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = subprocess.Popen([*unshare, "sh", "-c", "echo && exec cat"], text=True, **pipes)
        stack.enter_context(holder)
        if not holder.stdout.readline():
            raise OSError(holder.stderr.read().strip())
        self.pid = holder.pid
        self._stack = stack

    def command(self, *arguments):
        """The command line that runs `arguments` in here, as the very process that is started."""
        enter = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]
        return [*enter, "--", *map(str, arguments)]

    def run(self, *arguments, check=True, **options):
        """Run to the end, as `subprocess.run` does, and capture the text."""
        options = {"capture_output": True, "text": True, "timeout": _COMMAND_SECONDS} | options
        finished = subprocess.run(self.command(*arguments), **options)
        assert not (check and finished.returncode), f"{arguments} failed: {finished.stderr}"
        return finished

    def start(self, *arguments, **options):
        """Return a `Popen`. It is killed, with its children, when the network ends."""
        process = subprocess.Popen(self.command(*arguments), process_group=0, **options)
        self._stack.enter_context(process)
        self._stack.callback(_kill_group, process)
        return process

    def configure(self, *lines):
        finished = self.run("ip", "-batch", "-", input="\n".join(lines), check=False)
        if finished.returncode:
            raise OSError(finished.stderr.strip())


class Host(_Namespace):
    def __init__(self, stack, switch, number):
        super().__init__(stack, *switch.command("unshare", "--net"))
        self.ip = f"192.0.2.{number}"  # Reserved for documentation.
        self._switch = switch
        self._port = f"port{number}"
        switch.configure(
            f"link add name {self._port} type veth peer name eth0 netns {self.pid}",
            f"link set {self._port} master switch up",
        )
        self.configure("link set lo up", f"address add {self.ip}/24 dev eth0", "link set eth0 up")

    def cut(self):
        """Drop every packet to and from this machine, without a word to either side."""
        self._switch.configure(f"link set {self._port} nomaster")

    def heal(self):
        self._switch.configure(f"link set {self._port} master switch")


@contextlib.contextmanager
def network(*names):
    """Give a `Host` for each name, or skip the test where they cannot be made."""
    for tool in ("unshare", "nsenter", "ip"):
        if shutil.which(tool) is None:
            pytest.skip(f"Network namespaces need `{tool}`, which is not on the PATH.")
    with contextlib.ExitStack() as stack:
        try:
            switch = _Namespace(stack, "unshare", "--user", "--map-root-user", "--net")
            switch.configure("link add name switch type bridge", "link set switch up")
            hosts = {name: Host(stack, switch, number) for number, name in enumerate(names, 1)}
        except OSError as error:
            pytest.skip(f"Network namespaces are not allowed here: {error}")
        yield hosts


def _kill_group(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
