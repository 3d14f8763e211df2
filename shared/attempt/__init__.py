"""One attempt to run a job, as the startd's starter and the schedd's local starter share it."""
