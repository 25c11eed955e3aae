"""What each builder means: functions from its inputs' nodes and its arguments to a node."""
