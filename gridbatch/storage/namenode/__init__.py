"""The name node: the catalog, commits, placement and repair."""
