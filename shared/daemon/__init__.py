"""What every daemon has: a life cycle, JSON logs and a supervisor to answer to."""
