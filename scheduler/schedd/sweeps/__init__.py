"""What the schedd learns from a sweep's finished jobs, and applies to those that still wait.

- `auto_memory`: `request_memory = auto`.
- `canaries`: a few jobs run first, and the rest are held if those all fail alike.
- `dependencies`: a cluster starts once others have succeeded, and is held if they fail.
- `waiting_jobs`: what those two share.
- `quarantine`, `evidence`: machines that fail jobs are set aside.
- `retry_avoidance`: a retry keeps off the machines that it failed on.
- `manager`: ends each attempt that a machine reports on, and passes results and clusters to those.
- `slot_survey`, `background_updates`: their helpers, which read the pool and update many jobs.
"""
