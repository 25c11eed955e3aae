"""The scheduler: a state machine with no clock, disk or network, that knows no operator."""
