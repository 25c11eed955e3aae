"""Expressions of one record, with the meanings that DuckDB gives them."""
