"""Chooses a worker and cards for a shape, or says why there is none."""
