"""Sorting, within a chunk and across chunks."""
