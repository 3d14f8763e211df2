"""Parallel jobs: a gang stands to its jobs as a machine stands to a serial job."""
