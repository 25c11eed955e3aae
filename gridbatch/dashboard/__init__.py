"""The master's web page and metrics."""
