"""Keeps each job within what it requested, and apart from other jobs."""
