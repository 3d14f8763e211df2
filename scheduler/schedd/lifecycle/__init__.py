"""A job's life cycle as a pure table: (job, event, time) -> change. Nothing here does I/O.

Start at `table.decide`. Its rules are in `actions` (hold, remove, ...), `runs` and `retries`.
"""
