"""When a job and a slot suit each other: the one rule that negotiator, startd and analysis use."""
