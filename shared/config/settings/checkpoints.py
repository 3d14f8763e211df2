"""Checkpoints"""

from ..setting import Setting, at_least, integer, text

MAX_CHECKPOINT_MB = Setting(
    "MAX_CHECKPOINT_MB",
    at_least(0, integer),
    "16384",
    "The largest checkpoint, in MiB, that a submit host keeps for a job.",
)
CHECKPOINT_RESERVED_DISK_MB = Setting(
    "CHECKPOINT_RESERVED_DISK_MB",
    at_least(0, integer),
    "256",
    "Space in SPOOL, in MiB, that checkpoints must leave free for the queue's own files.",
)
PERIODIC_CHECKPOINT_INTERVAL = Setting(
    "PERIODIC_CHECKPOINT_INTERVAL",
    at_least(0, integer),
    "3600",
    "Seconds between the checkpoints of a standard universe job that sets no "
    "`checkpoint_interval`. With 0 it is saved only when it is evicted.",
)
CRIU = Setting(
    "CRIU",
    text,
    "criu",
    "The program that saves and restores standard universe jobs. If empty, the machine runs none.",
)
