"""A table's builders: plain calls that return a new lazy table."""
