"""The client's side of Redis."""
