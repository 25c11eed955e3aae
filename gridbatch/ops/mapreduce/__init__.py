"""MapReduce on top of the other operators."""
