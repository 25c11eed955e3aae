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


def test_a_scripts_decorated_helpers_travel(tmp_path):
    script = """
        import functools, math, rules
        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        root = functools.lru_cache(maxsize=3, typed=True)(math.sqrt)
        class Tariff:
            @functools.cached_property
            def base(self):
                return 5
            @functools.lru_cache
            def fee(self, n):
                return self.base * n
        @functools.singledispatch
        def size(value):
            return 1
        @size.register
        def _(value: list):
            return sum(map(size, value))
        triple = rules.triple
        def fn():
            sizes = root.cache_info().maxsize, size([1, [2, 3]])
            return fib(80), root(4), Tariff().fee(2), *sizes, triple(2), triple is rules.triple
    """
    rules = "import functools\n@functools.cache\ndef triple(n): return 3 * n"
    blob = packed_by_script(tmp_path / "user", script, {"rules.py": rules})
    expected = (23416728348467685, 2.0, 10, 3, 3, 6, True)
    assert run_elsewhere("print(unpack(blobs[0])())", blob) == str(expected)


def test_a_changed_variable_of_a_module_is_named_and_no_other(tmp_path):
    library = """
        import dataclasses, decimal, logging, re
        LIMIT, UNREAD, RATE = 1, 1, decimal.Decimal("1.5")
        OPTIONS, NAMES, SEEN = {"a": [1]}, dict.fromkeys(set("abcdef")), []
        LOG, PATTERN, WORDS = logging.getLogger(), re.compile("a"), set("abcdef")
        @dataclasses.dataclass
        class Settings:
            size: int = 1
        class Rules:
            strict = False
        settings = Settings()
        def hook(): pass
        def helper(): return LIMIT, OPTIONS, NAMES, LOG, PATTERN, WORDS, RATE, Rules.strict, hook()
        def check():
            SEEN.append(1)
            return helper(), settings.size
    """
    script = """
        import mylib, late
        mylib.LIMIT = mylib.UNREAD = mylib.settings.size = late.ADDED = 5
        mylib.OPTIONS["a"].append(2)
        mylib.Rules.strict = True
        mylib.hook = lambda: 1
        def use_late():
            import late
            return late.ADDED
        fn = [mylib.check, use_late]
    """
    blob = packed_by_script(tmp_path / "user", script, {"mylib.py": library, "late.py": ""})
    code = """
        from gridbatch.model.warnings import Notices
        for job in range(2):
            with (notices := Notices()).collecting():
                unpack(blobs[0])[0]()
            print(*(notice.message.split()[0] for notice in notices))
    """
    named = "late.ADDED mylib.LIMIT mylib.OPTIONS mylib.Rules mylib.hook mylib.settings"
    assert run_elsewhere(code, blob).splitlines() == [named, named]
