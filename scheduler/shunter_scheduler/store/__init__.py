"""Commits the core's commands and recovers its state, on Redis and in memory."""
