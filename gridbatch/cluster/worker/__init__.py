"""The worker: running the master's tasks."""
