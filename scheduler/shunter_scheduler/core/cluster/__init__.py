"""What the cluster has, and what has been promised out of it."""
