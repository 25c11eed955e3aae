"""Exact computations on whole arrays."""
