"""A function over all the records of each key."""
