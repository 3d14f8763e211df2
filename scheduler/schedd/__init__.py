"""The schedd: the only door for users, and the only writer of its jobs."""
