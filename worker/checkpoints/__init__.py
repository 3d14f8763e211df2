"""Saving a job's state on the submit host, and giving it to the job's next run."""
