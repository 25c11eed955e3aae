"""Users' Parquet files."""
