"""Totals of each key."""
