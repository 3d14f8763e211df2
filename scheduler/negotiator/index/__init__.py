"""Finds the best free slot for a job without evaluating the job against every slot."""
