"""Pairing the records of two streams."""
