"""Saves a job's state on the submit host, and gives it to the job's next run."""
