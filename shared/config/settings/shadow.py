"""File transfer"""

from ..setting import Setting, at_least, integer

MAX_TRANSFER_BUFFER_MB = Setting(
    "MAX_TRANSFER_BUFFER_MB",
    at_least(1, integer),
    "64",
    "File data, in MiB, that may be under way between a submit host and all machines together. "
    "Each machine that is transferring gets an equal part, from 1 to 8 MiB.",
)
