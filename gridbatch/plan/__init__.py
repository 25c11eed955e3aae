"""The lazy plan, and the planner that cuts it into stages."""
