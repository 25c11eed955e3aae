"""Repeated and distinct keys."""
