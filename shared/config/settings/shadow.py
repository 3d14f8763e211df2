"""File transfer"""

from ..setting import Setting, at_least, integer

MAX_TRANSFER_BUFFER_MB = Setting(
    "MAX_TRANSFER_BUFFER_MB",
    at_least(1, integer),
    "64",
    "File data, in MiB, that may be under way between a submit host and all machines together. "
    "Each machine that is transferring gets an equal part, from 1 to 8 MiB.",
)
INPUT_CACHE_MB = Setting(
    "INPUT_CACHE_MB",
    at_least(0, integer),
    "10240",
    "The most, in MiB, that a machine keeps of large input files for their owners' next jobs; "
    "0 keeps none. It never keeps more than half of the disk that no job has asked for.",
)
