"""Users' functions in real executors."""

import os
import subprocess
import sys
import textwrap
import threading
import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import gridbatch
from tests.client.support import column, numbers, rows


def test_a_field_that_comes_late_or_in_another_chunk_is_kept(grid):
    table = (
        numbers(grid, 4)
        .rechunk(4)
        .map(lambda x: {"a": x.id} | ({"c": "late"} if x.id == 3 else {}))
    )
    assert column(table, "c") == [None, None, None, "late"]
    assert column(table.map(lambda x: {"seen": x.c}), "seen") == [None, None, None, "late"]


def test_types_that_conflict_between_chunks_name_the_field(grid):
    table = numbers(grid, 2).rechunk(2).map(lambda x: {"value": "text" if x.id else 1})
    with pytest.raises(gridbatch.SchemaError, match="'value'"):
        table.count()


def test_a_schema_lets_steps_fuse(grid):
    table = numbers(grid, 3).map(lambda x: {"n": x.id}, schema=pa.schema({"n": pa.int8()}))
    assert table.filter(lambda x: x.n).collect().schema == pa.schema({"n": pa.int8()})
    assert len(grid.last_job.stages) == 1


def test_a_batch_function_sees_aligned_batches(grid):
    table = grid.from_records({"code": c} for c in "abbcdd").distribute("code", chunks=3)
    repeats = table.neighbor(2, lambda a, b: b.filter(pc.equal(a["code"], b["code"])), batch=True)
    assert sorted(column(repeats, "code")) == ["b", "d"]


def test_several_outputs_and_shared_steps_cost_one_pass(grid):
    def split(x):
        return ("odd" if x.id % 2 else "even", {"id": x.id, "stamp": uuid.uuid4().hex})

    even, odd = numbers(grid, 6).map(split, outputs=["even", "odd"])
    saved = grid.save({"even": even, "odd": odd, "again": odd.distribute("stamp")})
    assert sum("map" in stage.name for stage in grid.last_job.stages) == 1
    assert column(saved["even"], "id") == [0, 2, 4]
    assert sorted(column(saved["odd"], "stamp")) == sorted(column(saved["again"], "stamp"))


def test_a_random_step_that_two_others_read_runs_once(grid):
    stamped = numbers(grid, 50).map(lambda x: {"k": uuid.uuid4().hex}, schema={"k": "string"})
    assert stamped.join(stamped, on="k").count() == 50


def test_a_class_is_built_once_for_each_executor(grid):
    class Model:
        def __init__(self):
            self.id = uuid.uuid4().hex

        def __call__(self, x):
            return {"pid": os.getpid(), "model": self.id}

    seen = rows(numbers(grid, 16).rechunk(16).map(Model).distinct())
    assert len(seen) == len({record["pid"] for record in seen})


def test_prints_reach_the_client(grid, capsys):
    numbers(grid, 2).map(lambda x: print("seen", x.id) or print("hm", file=sys.stderr)).count()
    assert capsys.readouterr() == ("seen 0\nseen 1\n", "hm\nhm\n")


def test_an_error_shows_its_cause_and_the_whole_record_and_leaves_no_table(grid, capsys):
    class Awkward(Exception):
        def __init__(self, number, lock):
            super().__init__(f"number {number} is unlucky")
            self.lock = lock

    def check(x):
        print("checking")
        raise Awkward(x.id, threading.Lock())

    stored = grid.from_records([{"id": 13, "note": "never read"}]).cache()
    with pytest.raises(gridbatch.JobError) as failure:
        stored.map(check).save("t")
    for part in ("Awkward", "number 13 is unlucky", "raise Awkward", "map", "never read"):
        assert part in str(failure.value)
    assert capsys.readouterr().out == "checking\n"
    assert grid.tables() == []
    assert grid.last_job.state == "failed"


def test_debug_runs_the_very_function_in_this_process(tmp_path):
    seen = []
    with gridbatch.sync.connect(data_dir=tmp_path / "data", debug=True) as grid:
        numbers(grid, 3).map(lambda x: seen.append((os.getpid(), x.id))).count()
    assert seen == [(os.getpid(), n) for n in range(3)]


def test_modules_beside_a_script_without_a_main_guard_travel(four_workers, tmp_path):
    (tmp_path / "rules.py").write_text("def double(n):\n    return 2 * n\n")
    (tmp_path / "routing.py").write_text("def chunk_of(key):\n    return key % 8\n")
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
            import sys, gridbatch, routing

            def convert(x):
                import rules
                return {"id": rules.double(x.id)}

            grid = gridbatch.sync.connect(sys.argv[1])
            table = grid.from_records({"id": n} for n in range(8)).rechunk(8)
            table = table.map(convert, schema={"id": "int64"})
            print(table.distribute("id", partition=routing.chunk_of).collect()["id"].to_pylist())
        """)
    )
    command = [sys.executable, tmp_path / "job.py", four_workers.address]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[0, 8, 2, 10, 4, 12, 6, 14]\n", "")


def test_a_function_that_raises_is_called_once(grid, tmp_path):
    calls = tmp_path / "calls"

    def passes(number):
        with open(calls, "a") as file:
            file.write(f"{number} ")
        return True

    records = [{"id": n, "ratio": float("nan") if n else 1.0, "note": f"n{n}"} for n in range(3)]
    stored = grid.from_records(records).rechunk(1).cache()
    with pytest.raises(gridbatch.JobError, match=r"Record\(id=1, ratio=nan, note='n1'\)"):
        stored.filter(lambda x: passes(x.id) and int(x.ratio)).select("id").collect()
    assert calls.read_text() == "0 1 "


def test_a_field_that_is_read_through_the_frame_is_there(grid):
    limits = pd.DataFrame({"n": [1, 2, 3]})
    stored = grid.from_records({"id": n, "k": n + 1} for n in range(2)).cache()
    table = stored.map(lambda x: {"id": x.id, "above": len(limits.query("n > @x.k"))})
    assert column(table, "above") == [2, 1]


LIMIT = 1


def test_a_module_variable_that_was_set_at_run_time_warns(grid, monkeypatch):
    monkeypatch.setitem(globals(), "LIMIT", 5)
    with pytest.warns(gridbatch.GridBatchWarning, match=r"test_functions\.LIMIT") as caught:
        numbers(grid, 4).rechunk(4).filter(is_below_limit).count()
    assert len(caught) == 1


def is_below_limit(x):
    return x.id < LIMIT
