"""The files in which tables are stored."""
