"""A worker's decisions, as a state machine: events and the time in, instructions out."""
