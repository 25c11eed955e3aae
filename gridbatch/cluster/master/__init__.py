"""The master: jobs, from submission to commit."""
