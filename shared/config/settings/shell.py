"""Settings for `condor_ssh_to_job` and interactive jobs."""

from ..setting import Setting, at_least, boolean, duration

## Shells inside jobs
ENABLE_SSH_TO_JOB = Setting("ENABLE_SSH_TO_JOB", boolean, "true")
"""Whether owners may open shells in their running jobs, and run interactive jobs. Turning it off
leaves open sessions alone."""
SCHEDD_ENABLE_SSH_TO_JOB = Setting("SCHEDD_ENABLE_SSH_TO_JOB", boolean, "$(ENABLE_SSH_TO_JOB)")
"""The same for the jobs in a submit host's queue."""
STARTER_ENABLE_SSH_TO_JOB = Setting("STARTER_ENABLE_SSH_TO_JOB", boolean, "$(ENABLE_SSH_TO_JOB)")
"""The same for the jobs on a machine, which advertises it as `HasSshd`."""
INTERACTIVE_IDLE_LIMIT = Setting("INTERACTIVE_IDLE_LIMIT", at_least(0, duration), "7200")
"""Seconds after which a machine closes a session in an interactive job, if no key is pressed and
nothing in it computes or writes. 0 is no limit."""
