"""Handing the schedd's metrics to Prometheus."""
