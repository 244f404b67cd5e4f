"""The kinds of work that an executor runs."""
