"""The master, workers and executors, and the ways to start them."""
