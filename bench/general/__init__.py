"""Everyday jobs over stored tables, on gridbatch and its peers."""
