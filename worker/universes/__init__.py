"""The kinds of job that need more than to be executed: each wraps the job's launch."""
