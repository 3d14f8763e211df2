"""Copies the schedd's stream of events into the jobs' event logs, each event exactly once."""
