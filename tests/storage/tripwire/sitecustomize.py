"""Lets a test kill its own nodes at an exact step of a write.

Python runs this at start-up wherever this folder is in PYTHONPATH. The test arms a step by writing
process ids to a file of that name, and the first node to reach the step kills them.
"""

import inspect
import os
import shutil
import signal
from pathlib import Path


def reach(step):
    armed = Path(os.environ["TRIPWIRE_DIR"], step)
    try:
        tripped = armed.rename(armed.with_suffix(".tripped"))
    except FileNotFoundError:
        return
    for pid in sorted(map(int, tripped.read_text().split()), key=lambda pid: pid == os.getpid()):
        os.kill(pid, signal.SIGKILL)


def watch(owner, name, before=None, after=None, when=lambda *_: True):
    function = getattr(owner, name)

    def passing(step, arguments):
        if step and when(*arguments):
            reach(step)

    def blocking(*arguments):
        passing(before, arguments)
        result = function(*arguments)
        passing(after, arguments)
        return result

    async def awaited(*arguments):
        passing(before, arguments)
        result = await function(*arguments)
        passing(after, arguments)
        return result

    setattr(owner, name, awaited if inspect.iscoroutinefunction(function) else blocking)


def set_wires():
    from gridbatch.storage import durable
    from gridbatch.storage.datanode.chain import Downstream
    from gridbatch.storage.datanode.replica_store import ReplicaStore
    from gridbatch.storage.namenode import rows
    from gridbatch.storage.namenode.allotting import Allotter
    from gridbatch.storage.namenode.catalog_file import CatalogFile

    def changes_a_named_table(_, change):
        return any(isinstance(row, rows.TableRow) and row.name for row in change.put)

    watch(Allotter, "allot", after="allotted")
    watch(Downstream, "send", after="sending")
    watch(durable, "sync", before="syncing", when=lambda path: path.suffix == ".sums")
    watch(shutil, "move", after="half-renamed", when=lambda _, to: to.parent.name == "segments")
    watch(ReplicaStore, "install", after="installed")
    watch(CatalogFile, "write", "committing", "committed", changes_a_named_table)


set_wires()
