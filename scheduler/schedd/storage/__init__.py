"""What the schedd keeps: the queue in Redis, and the history in a file."""
