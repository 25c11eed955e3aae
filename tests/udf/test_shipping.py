"""Code is packed by one process and run by another that cannot see the user's folder."""

import pickle
import shutil
import subprocess
import sys
import textwrap
import threading

import pytest

from gridbatch.model.errors import JobError, UsageError, VersionError
from gridbatch.udf.shipping.packing import forget, pack, repack, unpack

RUNNER = """
import pickle, sys
from gridbatch.udf.shipping.packing import activate, unpack
from gridbatch.model.tracebacks import describe_exception
blobs = pickle.load(sys.stdin.buffer)
"""


def packed_by_script(folder, script, files):
    """The script sets `fn`. Its folder is gone by the time this returns."""
    ending = (
        "\nimport sys, gridbatch.udf.shipping.packing as s\nsys.stdout.buffer.write(s.pack(fn))"
    )
    for name, text in {**files, "main.py": textwrap.dedent(script) + ending}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    blob = subprocess.check_output([sys.executable, folder / "main.py"])
    shutil.rmtree(folder)
    return blob


def run_elsewhere(code, *blobs):
    command = [sys.executable, "-I", "-c", RUNNER + textwrap.dedent(code)]
    return subprocess.check_output(command, input=pickle.dumps(blobs)).decode().strip()


def test_case_local_module(tmp_path):
    script = """
        import importlib, space.inner.rules
        from shop.prices import Price
        price = Price()
        def fn():
            import late.one
            by_name = importlib.import_module("named")
            return price.value(), space.inner.rules.LIMIT, late.one.VALUE, by_name.VALUE
    """
    files = {
        "shop/__init__.py": "",
        "shop/prices.py": """
            from . import rates
            class Price:
                def value(self):
                    from .deep.tax import TAX
                    return rates.RATE * TAX
        """,
        "shop/rates.py": "RATE = 2",
        "shop/deep/tax.py": "TAX = 3",
        "shop/unused.py": "NEVER_NEEDED = 1",
        "space/inner/rules.py": "LIMIT = 7",
        "late/one.py": "import json, numpy\nVALUE = 8",
        "named.py": "VALUE = 9",
    }
    blob = packed_by_script(tmp_path / "user", script, files)
    assert run_elsewhere("print(unpack(blobs[0])())", blob) == "(6, 7, 8, 9)"
    assert b"NEVER_NEEDED" not in blob and len(blob) < 10_000


def function_of_a_test_module():
    return __name__


def test_a_function_of_a_test_module():
    assert run_elsewhere("print(unpack(blobs[0])())", pack(function_of_a_test_module)) == __name__


def test_versions_of_one_module_alternate(tmp_path):
    script = """
        from front import version
        def fn():
            import back
            return version() + back.VERSION
    """
    front = "import back\ndef version(): return back.VERSION"
    blobs = [
        packed_by_script(
            tmp_path / "user", script, {"front.py": front, "back.py": f"VERSION={v!r}"}
        )
        for v in "ab"
    ]
    code = """
        beside = unpack(blobs[0], beside_job=True)
        print(beside())
        functions = [unpack(blob) for blob in blobs]
        for number in (0, 1, 0, 1):
            activate(blobs[number])
            print(functions[number]())
        print(unpack(blobs[0], beside_job=True)()[0], functions[1]())
    """
    assert run_elsewhere(code, *blobs).split() == ["aa", "aa", "bb", "aa", "bb", "a", "bb"]


def test_tracebacks_show_the_lines_of_script_and_module(tmp_path):
    script = "import rules\ndef fn():\n    return rules.check() + 1"
    blob = packed_by_script(tmp_path / "user", script, {"rules.py": "def check():\n    1 / 0"})
    code = """
        try:
            unpack(blobs[0])()
        except Exception as error:
            print(describe_exception(error))
    """
    text = run_elsewhere(code, blob)
    assert "return rules.check() + 1" in text and "    1 / 0" in text and "rules.py" in text


def test_the_scripts_text_can_stay_behind():
    assert b"stay_behind():" in pack(lambda: 1)
    assert b"stay_behind():" not in pack(lambda: 1, with_lines=False)


def test_an_unpicklable_closure_says_what_could_not_travel():
    connection = {"lock": threading.Lock()}
    with pytest.raises(UsageError, match=r"<lambda> uses 'connection'.*_thread.lock"):
        pack([lambda x: connection])


def test_by_reference():
    lock = threading.Lock()
    blob = pack(lock, by_reference=True)
    assert unpack(blob) is lock
    forget(blob)
    with pytest.raises(JobError, match="has gone"):
        unpack(blob)


def test_an_executor_repacks_what_it_unpacked(tmp_path):
    script = """
        from rules import limit
        class Rate:
            value = 3
        fn = [limit, lambda: limit() * Rate.value]
    """
    blob = packed_by_script(tmp_path / "user", script, {"rules.py": "def limit(): return 7"})
    other = packed_by_script(tmp_path / "user", script, {"rules.py": "def limit(): return 0"})
    code = """
        from gridbatch.udf.shipping.packing import repack
        functions = unpack(blobs[0])
        activate(blobs[1])
        print(repack(functions[::-1], blobs[0]).hex())
    """
    repacked = bytes.fromhex(run_elsewhere(code, blob, other))
    assert run_elsewhere("print([fn() for fn in unpack(blobs[0])])", repacked) == "[21, 7]"


def test_what_is_repacked_by_reference_goes_with_its_original():
    lock = threading.Lock()
    blob = pack(lock, by_reference=True)
    repacked = repack([lock], blob)
    assert unpack(repacked)[0] is lock
    forget(blob)
    with pytest.raises(JobError, match="has gone"):
        unpack(repacked)


def test_a_package_that_the_worker_lacks():
    class Missing:
        def __reduce__(self):
            return __import__, ("not_installed_anywhere",)

    with pytest.raises(JobError, match=r"(?s)not_installed_anywhere.*install it on every worker"):
        unpack(pack(Missing()))


def test_another_python_is_named():
    blob = bytearray(pack(1))
    blob[2] = 99
    with pytest.raises(VersionError, match=rf"3\.99 .* 3\.{sys.version_info.minor}"):
        unpack(bytes(blob))
