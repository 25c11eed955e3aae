"""Functions of the records around each record, and the best records of each key."""
