"""The universes whose jobs need more than to be executed. Each wraps the job's launch."""
