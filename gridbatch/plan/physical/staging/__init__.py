"""What the planners of nodes are built from: flows, and the stages that they are cut into."""
