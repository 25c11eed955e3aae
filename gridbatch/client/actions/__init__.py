"""What runs a job or asks the cluster, written once for the async and the blocking interface."""
