"""How an action becomes a job or a commit, and how its result comes back."""
