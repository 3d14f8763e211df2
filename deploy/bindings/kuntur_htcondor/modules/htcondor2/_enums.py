"""HTCondor's enumerations, with its numbers."""

from enum import IntEnum, IntFlag


class AdType(IntEnum):
    """The kinds of ad that a collector can be asked for."""

    Startd = 0
    Schedd = 1
    Master = 2
    StartdPrivate = 5
    Submitter = 6
    Collector = 7
    License = 8
    Any = 10
    Negotiator = 13
    HAD = 14
    Generic = 15
    Credd = 16
    Grid = 19
    Defrag = 22
    Accounting = 23
    Slot = 24
    StartDaemon = 25


class DaemonType(IntEnum):
    """The kinds of daemon that a collector can be asked to locate."""

    none = 0
    Any = 1
    Master = 2
    Schedd = 3
    Startd = 4
    Collector = 5
    Negotiator = 6
    Credd = 13
    HAD = 17
    Generic = 18


class JobAction(IntEnum):
    """What `Schedd.act` can do to jobs."""

    Hold = 1
    Release = 2
    Remove = 3
    RemoveX = 4
    Vacate = 5
    VacateFast = 6
    Suspend = 8
    Continue = 9


class JobStatus(IntEnum):
    """The values of a job's `JobStatus`."""

    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7


class QueryOpt(IntFlag):
    """Options of `Schedd.query`."""

    Default = 0
    AutoCluster = 1
    GroupBy = 2
    DefaultMyJobsOnly = 4
    SummaryOnly = 8
    IncludeClusterAd = 16
    IncludeJobsetAds = 32


class TransactionFlag(IntFlag):
    """Options of `Schedd.edit`."""

    Default = 0
    NonDurable = 1
    SetDirty = 4
    ShouldLog = 8


class SubmitMethod(IntEnum):
    """The values of a job's `JobSubmitMethod`. Those from `UserSet` up are for tools to choose."""

    CondorSubmit = 0
    DAGMan = 1
    PythonBindings = 2
    HTCondorJobSubmit = 3
    HTCondorDagSubmit = 4
    HTCondorJobSetSubmit = 5
    UserSet = 100


class DrainType(IntEnum):
    """How quickly `Startd.drainJobs` evicts."""

    Graceful = 0
    Quick = 10
    Fast = 20


class CompletionType(IntEnum):
    """What a machine does once it has drained."""

    Nothing = 0
    Resume = 1
    Exit = 2
    Restart = 3
    Reconfig = 4


class CredType(IntEnum):
    """The kinds of credential that HTCondor's `Credd` stores."""

    Kerberos = 32
    Password = 36
    OAuth = 40
