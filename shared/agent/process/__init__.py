"""The agent itself. It imports little, and all of it before it gives up root."""
