"""When a job and a slot match: the one rule that the negotiator, startd and analysis tools use."""
