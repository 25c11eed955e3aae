"""Operators that work out how a table changes, and how it has changed."""
