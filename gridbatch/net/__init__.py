"""Frames, typed messages, calls, streams and rate shaping. Knows nothing of tables."""
