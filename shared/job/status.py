"""The numbers in a job's JobStatus, JobUniverse and HoldReasonCode, as HTCondor assigns them."""

from enum import IntEnum


class JobStatus(IntEnum):
    """The values of a job's `JobStatus`."""

    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7


class Universe(IntEnum):
    """The values of a job's `JobUniverse`."""

    STANDARD = 1
    PVM = 4
    VANILLA = 5
    SCHEDULER = 7
    GRID = 9
    JAVA = 10
    PARALLEL = 11
    LOCAL = 12
    VM = 13


ON_A_MACHINE = (JobStatus.RUNNING, JobStatus.TRANSFERRING_OUTPUT, JobStatus.SUSPENDED)


OUT_OF_RESOURCE_SUBCODES = {"Memory": 102, "Disk": 104}


class HoldCode(IntEnum):
    """The values of a held job's `HoldReasonCode`."""

    UNSPECIFIED = 0
    USER_REQUEST = 1
    JOB_POLICY = 3
    JOB_POLICY_UNDEFINED = 5
    FAILED_TO_CREATE_PROCESS = 6
    UNABLE_TO_OPEN_OUTPUT = 7
    UNABLE_TO_OPEN_INPUT = 8
    UNABLE_TO_OPEN_OUTPUT_STREAM = 9
    UNABLE_TO_OPEN_INPUT_STREAM = 10
    TRANSFER_OUTPUT_ERROR = 12
    TRANSFER_INPUT_ERROR = 13
    IWD_ERROR = 14
    SUBMITTED_ON_HOLD = 15
    MISSED_DEFERRED_EXECUTION_TIME = 20
    STARTD_HELD_JOB = 21
    UNABLE_TO_INIT_USER_LOG = 22
    FAILED_TO_ACCESS_USER_ACCOUNT = 23
    INVALID_CRON_SETTINGS = 25
    SYSTEM_POLICY = 26
    MAX_TRANSFER_INPUT_SIZE_EXCEEDED = 32
    MAX_TRANSFER_OUTPUT_SIZE_EXCEEDED = 33
    JOB_OUT_OF_RESOURCES = 34
    FAILED_TO_CHECKPOINT = 36
    JOB_DURATION_EXCEEDED = 46
    JOB_EXECUTE_EXCEEDED = 47
    CANARIES_FAILED = 2000  # Kuntur's own, from here on
    INTERNAL_ERROR = 2001
    PREREQUISITE_FAILED = 2002
    OUTLASTS_ALLOCATIONS = 2003
    TOO_COSTLY = 2010


SUBMITTED_ON_HOLD_REASON = "submitted on hold at user's request"

# Each of these stands for many causes, which only the reason tells apart.
GENERIC_HOLD_CODES = frozenset(
    {
        HoldCode.UNSPECIFIED,
        HoldCode.JOB_POLICY,
        HoldCode.SYSTEM_POLICY,
        HoldCode.STARTD_HELD_JOB,
        HoldCode.INTERNAL_ERROR,
    }
)

_NAMES = {code.value: code.name.title().replace("_", "") for code in HoldCode}


def hold_name(code: int) -> str:
    """The code's name, as `NumHoldsByReason` spells it."""
    return _NAMES.get(code, "Unspecified")
