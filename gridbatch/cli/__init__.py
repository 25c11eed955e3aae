"""The gridbatch command."""
