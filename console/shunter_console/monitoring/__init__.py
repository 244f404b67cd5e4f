"""What `--http` serves."""
