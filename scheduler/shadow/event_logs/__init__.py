"""Copies the schedd's stream of events into the jobs' event logs, each event exactly once."""

from .follower import write_event_logs

__all__ = ["write_event_logs"]
