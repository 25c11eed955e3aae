"""The ways to start nodes and whole clusters."""
