from decimal import Decimal

import pyarrow as pa
import pytest

from bench.general.answers import difference

WANTED = pa.table({"key": ["a", "b", None], "n": [1, 2**60, 3], "sum": [0.5, None, 2.25]})


def test_answers_agree_across_types_names_and_order():
    found = pa.table(
        {
            "k": pa.array([None, "a", "b"], pa.string_view()),
            "count": pa.array(map(Decimal, (3, 1, 2**60)), pa.decimal128(38, 0)),
            "total": [Decimal("2.25"), Decimal("0.50"), None],
        }
    )
    assert difference(found, WANTED, is_ordered=False) is None
    assert difference(found, WANTED, is_ordered=True) == "key of record 0 is None against a"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("key", ["a", "b", "c"]),
        ("n", [1, 2**60 + 1, 3]),
        ("sum", [0.5001, None, 2.25]),
        ("sum", [0.5, float("nan"), 2.25]),
    ],
)
def test_one_wrong_value_is_a_difference(name, values):
    found = pa.table(WANTED.to_pydict() | {name: values})
    assert difference(found, WANTED, is_ordered=False).startswith(f"{name} of record")


def test_a_missing_record_is_a_difference():
    assert "(2, 3)" in difference(WANTED[:2], WANTED, is_ordered=False)


@pytest.mark.slow
def test_a_run_keeps_its_tables_for_the_next(tmp_path, monkeypatch, capfd):
    from bench.general.__main__ import main

    monkeypatch.setattr("bench.report.OUT_DIR", tmp_path)
    flags = "--suites shapes --scale 0.001 --repeats 1 --engines gridbatch duckdb --data"
    main([*flags.split(), str(tmp_path)])
    first = capfd.readouterr()
    main([*flags.split(), str(tmp_path), "--jobs", "top_*", "--reload", "duckdb", "--cpu"])
    second = capfd.readouterr()
    assert "join_big" in first.out and "into gridbatch" in first.err
    assert "top_100" in second.out and "join_big" not in second.out
    assert "into duckdb" in second.err and "into gridbatch" not in second.err
