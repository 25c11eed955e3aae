"""Sending users' code to the executors."""
