"""Talking to Redis: connections, and the scripts that make guarded writes."""
