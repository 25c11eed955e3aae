"""The data node: one worker's replicas."""
