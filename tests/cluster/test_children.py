import asyncio
import signal
import subprocess
import zipfile

from gridbatch.cluster.children import child_command
from gridbatch.cluster.worker.executor_process import ExecutorProcess

CHILD = """
import json, sys, threading
from gridbatch.cluster.children import when_pipe_closes

def main():
    closed = threading.Event()
    when_pipe_closes(0, closed.set)
    closed.wait()
    print(json.dumps(sys.argv[1:]))
"""


def test_a_child_imports_from_its_parents_path_and_sees_the_pipe_close(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "one: file.pyz", "w") as archive:
        archive.writestr("zipped_child.py", CHILD)
    monkeypatch.syspath_prepend(tmp_path / "one: file.pyz")
    (tmp_path / "importlib.py").write_text("raise SystemExit('shadowed')")
    command = child_command("zipped_child", "a b", "-c")
    done = subprocess.run(command, input="", capture_output=True, text=True, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ('["a b", "-c"]\n', "")


async def test_ctrl_c_does_not_reach_an_executor_that_is_still_starting():
    executor = ExecutorProcess(print)
    loading = asyncio.create_task(executor.until_loaded())
    while not loading.done():
        executor._process.send_signal(signal.SIGINT)
        await asyncio.wait([loading], timeout=0.01)
    await executor.stop()
    assert executor.has_loaded
