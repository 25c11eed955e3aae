"""A cluster on Ray."""
