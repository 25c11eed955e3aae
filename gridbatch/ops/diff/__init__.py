"""The keys on which two tables differ."""
