"""Settings of a site's policy. `config/site_policy` reads most of them, with their variants."""

from pathlib import Path

from ..setting import Setting, boolean, expression, optional, path, unexpanded, words


def absolute_path(value: str) -> Path:
    if not (found := path(value)).is_absolute():
        raise ValueError("expected an absolute path")
    return found


absolute_path.__name__ = "path"

## Site policy
ALLOW_READ = Setting("ALLOW_READ", words, "")
"""If set, only these users may ask this host's schedd anything. See
[site policy](../admins/site-policy.md)."""
ALLOW_WRITE = Setting("ALLOW_WRITE", words, "")
"""If set, only these users may submit jobs or change them, as in `ann@* bob@*`."""
ALLOW_ADMINISTRATOR = Setting("ALLOW_ADMINISTRATOR", words, "")
"""If set, only those of `QUEUE_SUPER_USERS` whom it names may drain machines or set priorities."""
DENY_READ = Setting("DENY_READ", words, "")
"""Users who may ask this host's schedd nothing."""
DENY_WRITE = Setting("DENY_WRITE", words, "")
"""Users who may neither submit jobs nor change them."""
DENY_ADMINISTRATOR = Setting("DENY_ADMINISTRATOR", words, "")
"""Users who may neither drain machines nor set priorities."""
SUBMIT_REQUIREMENT_NAMES = Setting("SUBMIT_REQUIREMENT_NAMES", words, "")
"""The names of the requirements that every job must meet, in the order in which they are tried."""
SUBMIT_REQUIREMENT = Setting("SUBMIT_REQUIREMENT_<NAME>", optional(expression), "")
"""A submission or an edit is refused unless this is true for each of its jobs."""
SUBMIT_REQUIREMENT_REASON = Setting("SUBMIT_REQUIREMENT_<NAME>_REASON", optional(expression), "")
"""Gives the string that the user is shown."""
SUBMIT_REQUIREMENT_IS_WARNING = Setting("SUBMIT_REQUIREMENT_<NAME>_IS_WARNING", boolean, "false")
"""Whether a job that fails the requirement is queued all the same, with a warning."""
JOB_TRANSFORM_NAMES = Setting("JOB_TRANSFORM_NAMES", words, "")
"""The names of the transforms that change each new job, in order."""
JOB_TRANSFORM = Setting("JOB_TRANSFORM_<NAME>", unexpanded, "")
"""A transform's statements, such as `SET` and `DEFAULT`."""
IMMUTABLE_JOB_ATTRS = Setting("IMMUTABLE_JOB_ATTRS", words, "")
"""Attributes that nobody may edit once a job is queued."""
PROTECTED_JOB_ATTRS = Setting("PROTECTED_JOB_ATTRS", words, "")
"""Attributes that only `QUEUE_SUPER_USERS` may edit once a job is queued."""
USER_JOB_WRAPPER = Setting("USER_JOB_WRAPPER", optional(absolute_path), "")
"""A program that is started in place of each job, with the job's command line as its arguments."""
