"""The agent process. It imports little, and all of it before it gives up root."""
