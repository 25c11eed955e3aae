import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa

EXACT = pa.table(
    {
        "big": [2**63 - 1, None],
        "unsigned": pa.array([2**64 - 1, None], pa.uint64()),
        "whole": [1, 2],
        "flag": [True, None],
        "lists": [[2**63 - 1, None], None],
        "name": ["a", None],
    }
)


def test_integers_with_nulls_stay_exact(grid):
    table = grid.from_arrow(EXACT)
    frame = table.to_pandas()
    assert list(map(str, frame.dtypes))[:4] == ["Int64", "UInt64", "int64", "boolean"]
    assert frame["big"].tolist() == [2**63 - 1, pd.NA]
    assert list(frame["lists"][0]) == [2**63 - 1, None]
    assert table.to_polars().to_dicts() == EXACT.to_pylist()


def test_a_blocking_table_is_an_arrow_stream(grid):
    table = grid.from_arrow(EXACT)
    assert pa.table(table) == EXACT
    assert pl.DataFrame(table.limit(0)).columns == EXACT.column_names
    assert duckdb.sql('SELECT sum(whole) FROM "table"').fetchall() == [(3,)]
    assert grid.from_arrow(table).count() == 2
