"""File transfer on the execute machine: a job's inputs, its streams and its outputs."""
