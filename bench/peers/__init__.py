"""gridbatch against Spark, Dask, DuckDB and Polars, on the same files and two cores."""
