"""Settings of `condor_dagman`. A DAG's `CONFIG` file may set them for that DAG alone."""

from ..setting import Setting, at_least, boolean, duration, integer, one_of, optional, path, text

_count = at_least(0, integer)

## DAGMan
DAGMAN_MAX_JOBS_SUBMITTED = Setting("DAGMAN_MAX_JOBS_SUBMITTED", _count, "0")
"""The most nodes of a DAG that are in the queue at once; 0 for no limit."""
DAGMAN_MAX_JOBS_IDLE = Setting("DAGMAN_MAX_JOBS_IDLE", _count, "1000")
"""A DAG submits no node while this many of its jobs are idle or held; 0 for no limit."""
DAGMAN_MAX_PRE_SCRIPTS = Setting("DAGMAN_MAX_PRE_SCRIPTS", _count, "20")
"""The most PRE scripts of a DAG that run at once; 0 for no limit."""
DAGMAN_MAX_POST_SCRIPTS = Setting("DAGMAN_MAX_POST_SCRIPTS", _count, "20")
"""The most POST scripts of a DAG that run at once; 0 for no limit."""
DAGMAN_MAX_HOLD_SCRIPTS = Setting("DAGMAN_MAX_HOLD_SCRIPTS", _count, "20")
"""The most HOLD scripts of a DAG that run at once; 0 for no limit."""
DAGMAN_MAX_SUBMIT_ATTEMPTS = Setting("DAGMAN_MAX_SUBMIT_ATTEMPTS", at_least(1, integer), "6")
"""How often DAGMan tries to submit a node, after waits of 1, 2, 4... seconds, before it fails."""
DAGMAN_SUBMIT_DEPTH_FIRST = Setting("DAGMAN_SUBMIT_DEPTH_FIRST", boolean, "false")
"""Among ready nodes of one priority, submit first the one that became ready last."""
DAGMAN_ALWAYS_RUN_POST = Setting("DAGMAN_ALWAYS_RUN_POST", boolean, "false")
"""Run a POST script even if the PRE script failed."""
DAGMAN_DEFAULT_APPEND_VARS = Setting("DAGMAN_DEFAULT_APPEND_VARS", boolean, "false")
"""Whether `VARS` replace a submit file's own values, unless marked `PREPEND`."""
DAGMAN_SUPPRESS_NOTIFICATION = Setting("DAGMAN_SUPPRESS_NOTIFICATION", boolean, "false")
"""Send no mail about the jobs of a DAG's nodes."""
DAGMAN_AUTO_RESCUE = Setting("DAGMAN_AUTO_RESCUE", boolean, "true")
"""Whether a DAG resumes from its newest rescue file."""
DAGMAN_MAX_RESCUE_NUM = Setting("DAGMAN_MAX_RESCUE_NUM", _count, "100")
"""The highest number of a rescue file. Later ones overwrite it. With 0, none is written."""
DAGMAN_METRICS_FILE_VERSION = Setting("DAGMAN_METRICS_FILE_VERSION", one_of("1", "2"), "2")
"""The layout of a DAG's `.metrics` file. Version 1 calls nodes jobs."""
DAGMAN_CHECK_QUEUE_INTERVAL = Setting("DAGMAN_CHECK_QUEUE_INTERVAL", at_least(1, duration), "60")
"""Seconds between DAGMan's checks of the queue, which catch any event that it has missed."""
DAGMAN_CONFIG_FILE = Setting("DAGMAN_CONFIG_FILE", optional(path), "")
"""Settings for a DAG that names no `CONFIG` file."""
DAGMAN_MAX_FOLDER_MB = Setting("DAGMAN_MAX_FOLDER_MB", integer, "500")
"""The most that `condor_submit_dag` sends of a DAG's folder [from a laptop](../users/laptop.md)."""
DAGMAN_INSERT_SUB_FILE = Setting("DAGMAN_INSERT_SUB_FILE", optional(path), "")
"""Lines to add to every `.condor.sub` file."""
DAGMAN_MANAGER_JOB_APPEND_GETENV = Setting("DAGMAN_MANAGER_JOB_APPEND_GETENV", text, "")
"""More environment variables for `condor_dagman` and its scripts to inherit; `true` for all."""
