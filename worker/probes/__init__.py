"""Measurements of the machine, for its ad."""
