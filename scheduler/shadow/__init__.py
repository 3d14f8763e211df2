"""The shadow: the submit host's end of every running job, in one process.

Start reading at `daemon`, which also passes machines' reports to the schedd. It serves `inputs`,
receives and commits `outputs` and `checkpoints`, and writes the jobs' `event_logs`.

Only the jobs that need them use the rest: `spooled_jobs`, `urls`, `credentials`, `chirp`, `tunnels`
for shells, and `lookups` with `reuse` for jobs that may not have to run.
"""
