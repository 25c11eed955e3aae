"""Batch jobs on cheap clusters."""
