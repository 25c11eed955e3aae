"""Planning the nodes that pair two tables by key."""
