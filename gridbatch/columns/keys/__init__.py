"""Which values are one key, and how keys are hashed, ordered and searched."""
