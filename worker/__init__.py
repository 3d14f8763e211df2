"""The daemon that runs jobs on a machine."""
