"""A job's life as one pure table: (job, happening, now) -> change. Nothing here does I/O."""
