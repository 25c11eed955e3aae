"""Expressions: their tree, their types and their evaluation."""
