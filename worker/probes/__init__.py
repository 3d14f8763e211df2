"""Finds out what the machine has and how it is used, for the machine's ad."""
