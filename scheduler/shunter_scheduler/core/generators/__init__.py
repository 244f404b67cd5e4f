"""Pulling generators, and starting scheduled runs."""
