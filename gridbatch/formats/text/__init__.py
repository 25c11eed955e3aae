"""Files as lines of text."""
