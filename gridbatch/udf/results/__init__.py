"""From the Python values that functions and programs give to batches."""
