"""Settings of `condor_submit`: defaults for jobs, and checks."""

from ..setting import (
    Setting,
    boolean,
    duration,
    expression,
    integer,
    one_of,
    optional,
    text,
    unexpanded,
    words,
)

## Submitting jobs
JOB_DEFAULT_REQUESTCPUS = Setting("JOB_DEFAULT_REQUESTCPUS", text, "1")
"""The default `request_cpus`."""
JOB_DEFAULT_REQUESTMEMORY = Setting("JOB_DEFAULT_REQUESTMEMORY", text, "128")
"""The default `request_memory`."""
JOB_DEFAULT_REQUESTDISK = Setting(
    "JOB_DEFAULT_REQUESTDISK", text, "max({100, TransferInputSizeMB * 5 / 4 + 2}) * 1024"
)
"""The default `request_disk`."""
JOB_DEFAULT_LEASE_DURATION = Setting("JOB_DEFAULT_LEASE_DURATION", duration, "2400")
"""The default `job_lease_duration`."""
DEFAULT_JOB_MAX_RETRIES = Setting("DEFAULT_JOB_MAX_RETRIES", integer, "2")
"""The `max_retries` of a job that sets only `retry_until` or `success_exit_code`."""
DEFAULT_UNIVERSE = Setting("DEFAULT_UNIVERSE", text, "vanilla")
"""The default `universe`."""
DEFAULT_RANK = Setting("DEFAULT_RANK", optional(expression), "")
"""The default `rank`."""
APPEND_RANK = Setting("APPEND_RANK", optional(expression), "")
"""Added to every job's `rank`."""
APPEND_REQUIREMENTS = Setting("APPEND_REQUIREMENTS", optional(expression), "")
"""Joined by `&&` to every job's `requirements`."""
SUBMIT_DEFAULT_SHOULD_TRANSFER_FILES = Setting(
    "SUBMIT_DEFAULT_SHOULD_TRANSFER_FILES", one_of("YES", "NO", "IF_NEEDED"), "IF_NEEDED"
)
"""The default `should_transfer_files`."""
SUBMIT_ATTRS = Setting("SUBMIT_ATTRS", words, "")
"""Settings that are copied into every job as attributes."""
SUBMIT_ALLOW_GETENV = Setting("SUBMIT_ALLOW_GETENV", boolean, "true")
"""Whether a job may say `getenv = true`."""
SUBMIT_SKIP_FILECHECKS = Setting("SUBMIT_SKIP_FILECHECKS", boolean, "false")
"""Accept jobs without checking that inputs can be read and outputs written."""
WARN_ON_UNUSED_SUBMIT_FILE_MACROS = Setting("WARN_ON_UNUSED_SUBMIT_FILE_MACROS", boolean, "true")
"""Warn about lines of a submit file that have no effect."""
MAX_JOBS_PER_SUBMISSION = Setting("MAX_JOBS_PER_SUBMISSION", integer, "1000000")
"""The most jobs that one submission may make."""
SUBMIT_TEMPLATE_NAMES = Setting("SUBMIT_TEMPLATE_NAMES", words, "")
"""The [templates](submit.md#templates) that a submit file may `use`."""
SUBMIT_TEMPLATE = Setting("SUBMIT_TEMPLATE_<NAME>", unexpanded, "")
"""The lines of one such template."""
