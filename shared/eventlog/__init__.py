"""HTCondor's job event log: the events, how they are written, and how they are read back."""
