"""Jobs with values that no daemon expects. Any may be refused or held; none may harm the pool."""

from .testbed import BROKEN_WORKER, machine

KEY = "odd"
LOG = "odd.log"
ALL = ("-constraint", f'Key == "{KEY}"')

_EACH_TIME = 5
_VALUES = ("1e30", "-1e30", 'real("INF")', 'real("NaN")', '"text"', "{1, 2}", "[a = 1]", "error")
_NAMES = (
    *("CoreSize", "StackSize", "CumulativeRemoteUserCpu", "RemoteWallClockTime", "DAG_NodesTotal"),
    *("JobPrio", "KillSig", "JobMaxVacateTime", "ImageSize", "DiskUsage", "NumJobStarts"),
)
_BACKTRACKING = f'regexp("(a+)+$", strcat("{"a" * 40}", Machine, ProcId))'
_SPECIAL = (
    f"+KillSig = {'9' * 5000}\nqueue",
    f'+ConcurrencyLimits = "{",".join(f"limit{n}" for n in range(70_000))}"\nqueue',
    f"requirements = {_BACKTRACKING}\nqueue 40",
    f"rank = {_BACKTRACKING}\nqueue 5",
)


def _value(dice):
    """Most become odd only once the job runs, and so get past the checks of a submission."""
    value = dice.choice(_VALUES)
    return value if dice.random() < 0.3 else f"JobStatus =?= 2 ? {value} : 1"


def commands(folder, dice):
    """Each one's words and standard input."""
    start = (
        f'initialdir = {folder}\nexecutable = /bin/true\nlog = {LOG}\n+Key = "{KEY}"\n'
        f'requirements = Machine != "{machine(BROKEN_WORKER)}"\n'
    )
    plain = [f"+{dice.choice(_NAMES)} = {_value(dice)}\nqueue" for _ in range(_EACH_TIME)]
    for lines in (*plain, *dice.sample(_SPECIAL, 3), "hold = true\nqueue"):
        yield ["condor_submit"], f"{start}{lines}\n"
    # An edit of a job is not checked by the submit rules.
    yield ["condor_qedit", *ALL, dice.choice(_NAMES), f"({_value(dice)})"], ""
    yield ["condor_release", *ALL], ""
