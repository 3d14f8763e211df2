"""What a job's ad says about its checkpoints."""

import re
from typing import NamedTuple, Self

from ..classad import ClassAd
from .status import Universe

# Only the schedd sets these. They describe the one checkpoint that a job has.
NAME, BYTES, CHECKSUM = "CheckpointName", "CheckpointBytes", "CheckpointChecksum"

# Whether a machine supports the standard universe, or why not. While it checks, it has neither.
HAS_CHECKPOINTING, NO_CHECKPOINTING_REASON = "HasCheckpointing", "NoCheckpointingReason"

_NAME = re.compile(r"([0-9]{1,19})\.([0-9]{1,19})")


class CheckpointName(NamedTuple):
    """Names one checkpoint of a job, as `ATTEMPT.SERIAL`."""

    attempt: int
    serial: int  # rises within the attempt

    def __str__(self) -> str:
        return f"{self.attempt}.{self.serial}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = _NAME.fullmatch(text)
        return cls(int(found[1]), int(found[2])) if found else None


def is_standard(job: ClassAd) -> bool:
    return job.integer("JobUniverse") == Universe.STANDARD


def restart_code(job: ClassAd) -> int | None:
    """The exit code by which a job says that it has written a checkpoint."""
    code = job.integer("SuccessCheckpointExitCode", -1)
    return code if code >= 0 and not is_standard(job) else None


def saves_on_eviction(job: ClassAd) -> bool:
    return job.string("WhenToTransferOutput").upper() == "ON_EXIT_OR_EVICT"


def restarts_from_checkpoints(job: ClassAd) -> bool:
    """Whether the job's processes may end, and new ones carry on their work."""
    return restart_code(job) is not None or is_standard(job)


def saves_checkpoints(job: ClassAd) -> bool:
    return restarts_from_checkpoints(job) or saves_on_eviction(job)


def continues_output(job: ClassAd) -> bool:
    """Whether a later run adds to stdout and stderr, instead of starting them afresh."""
    return restarts_from_checkpoints(job) or not job.boolean("EraseOutputAndErrorOnRestart", True)
