"""The real core on a virtual clock, with model workers and no Redis."""
