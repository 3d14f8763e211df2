"""Settings of file transfer and checkpoints."""

from ..setting import Setting, at_least, duration, integer, text, words

## File transfer
MAX_TRANSFER_BUFFER_MB = Setting("MAX_TRANSFER_BUFFER_MB", at_least(1, integer), "64")
"""The most MiB of file data in transit between a submit host and all machines together. Each
machine that is transferring gets an equal part, from 1 to 8 MiB."""
INPUT_CACHE_MB = Setting("INPUT_CACHE_MB", at_least(0, integer), "10240")
"""The most MiB of large input files that a machine caches for their owners' later jobs. 0 turns the
cache off. It never takes more than half of the disk that no job has requested."""
PYTHON_ENVIRONMENT_CACHE_MB = Setting("PYTHON_ENVIRONMENT_CACHE_MB", at_least(0, integer), "20480")
"""The most MiB of jobs' Python environments that a machine keeps, beyond those in use, and the
largest one that it takes. With 0 it takes no job that has one."""
MAX_SPOOL_MB_PER_USER = Setting("MAX_SPOOL_MB_PER_USER", at_least(0, integer), "20480")
"""The most MiB that one user's spooled inputs, uploads and waiting outputs may take in SPOOL. 0
turns spooling off."""
MAX_SAVED_RESULTS_MB_PER_USER = Setting(
    "MAX_SAVED_RESULTS_MB_PER_USER", at_least(0, integer), "10240"
)
"""The most MiB in SPOOL for one user's results that `reuse_results` has saved. Those that were used
least recently go first. 0 turns reuse off."""
FILETRANSFER_PLUGINS = Setting("FILETRANSFER_PLUGINS", words, "")
"""The absolute paths of a machine's transfer plug-ins. Each serves the URL schemes that it names
when run with `-classad`. Of two for one scheme the last counts, also over a built-in one."""
MAX_FILE_TRANSFER_PLUGIN_LIFETIME = Setting(
    "MAX_FILE_TRANSFER_PLUGIN_LIFETIME", at_least(1, duration), "72000"
)
"""Seconds after which a machine kills a transfer plug-in that has not ended, and holds its job."""

## Checkpoints
MAX_CHECKPOINT_MB = Setting("MAX_CHECKPOINT_MB", at_least(0, integer), "16384")
"""The largest checkpoint, in MiB, that a submit host keeps for a job."""
CHECKPOINT_RESERVED_DISK_MB = Setting("CHECKPOINT_RESERVED_DISK_MB", at_least(0, integer), "256")
"""Space in SPOOL, in MiB, that checkpoints and users' files must leave free for the queue."""
PERIODIC_CHECKPOINT_INTERVAL = Setting(
    "PERIODIC_CHECKPOINT_INTERVAL", at_least(0, duration), "3600"
)
"""Seconds between the checkpoints of a standard universe job that sets no `checkpoint_interval`.
With 0 it is saved only when it is evicted."""
CRIU = Setting("CRIU", text, "criu")
"""The program that saves and restores standard universe jobs. If empty, the machine runs none."""
