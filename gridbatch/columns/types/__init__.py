"""Families of types, which type holds two others, and exact changes of type."""
