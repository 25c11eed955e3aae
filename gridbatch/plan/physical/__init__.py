"""How a job computes it: which steps share a task, and where records move between stages."""
