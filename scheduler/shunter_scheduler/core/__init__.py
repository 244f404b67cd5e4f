"""Decides. It does no I/O and reads no clock: events and the time go in, commands come out."""
