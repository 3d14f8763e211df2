"""Saves a job's state on the submit host or at a URL, and gives it to the job's next run."""
