"""What people touch: commands, pool set-up and the Python API."""
