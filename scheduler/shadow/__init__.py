"""The shadow: the submit host's end of every running job, in one process."""
