"""What a job's process is started with: its command line, environment and signals."""

import os
import signal
import sysconfig
from functools import cache, lru_cache

from ..blocking import Lookups
from ..classad import ClassAd
from ..directory import DirectoryError, find_account, own_account
from . import temporary
from .arguments import job_arguments
from .environment import parse_environment

JOB_AD_FILE = ".job.ad"
MACHINE_AD_FILE = ".machine.ad"

_SCHEDULER_UNIVERSE = 7
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_THREAD_COUNTS = (
    "CUBACORES",
    "GOMAXPROCS",
    "JULIA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "PYTHON_CPU_COUNT",
    "ROOT_MAX_THREADS",
    "TF_LOOP_PARALLEL_ITERATIONS",
    "TF_NUM_THREADS",
)
_TEMPORARY = (*temporary.VARIABLES, "APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR")


def command_line(job: ClassAd, executable: str | None = None) -> list[str]:
    """`executable` is where the program lies, if it has been moved from the job's Cmd."""
    program = executable or os.path.join(job.string("Iwd"), job.string("Cmd"))
    return [program, *job_arguments(job)]


def launch_environment(
    job: ClassAd, *, user: str, scratch: str, cwd: str, cpus: int | None = None, slot: str = ""
) -> dict[str, str]:
    """`cpus` and `slot` (its Name) are left out for a job that runs on the submit host.

    As in HTCondor, the job's own variables win over the defaults, but not over those that say
    where it runs: with `getenv`, it would bring along the submit host's.
    """
    own = _with_defaults(job.string("Environment"), job.string("Env"), user, cpus)
    folders = {"HOME": _home_of(user) or scratch, "PWD": cwd}
    return {**folders, **own, **_whereabouts(job, scratch, cwd, slot)}


def kill_signal(job: ClassAd, *preferred: str) -> int:
    """The signal that asks the job to leave: by `preferred` (RemoveKillSig, say), else KillSig."""
    for attribute in (*preferred, "KillSig"):
        if number := signal_number(job.short_string(attribute) or str(job.integer(attribute))):
            return number
    return int(signal.SIGTERM)


def signal_number(name: str) -> int | None:
    """For "SIGTERM", "term" or "15"."""
    name = name.strip().upper()
    if name.isdecimal() and len(name) < 10:
        return int(name) if int(name) in signal.valid_signals() else None
    known = signal.Signals.__members__.get("SIG" + name.removeprefix("SIG"))
    return None if known is None else int(known)


@lru_cache(maxsize=16)
def _with_defaults(quoted: str, delimited: str, user: str, cpus: int | None) -> dict[str, str]:
    own = parse_environment(quoted, delimited)
    defaults = {"PATH": _default_path(), "USER": user, "LOGNAME": user}
    if cpus is not None:
        defaults |= dict.fromkeys(_THREAD_COUNTS, str(cpus))
        if "OMP_NUM_THREADS" in own:
            del defaults["OMP_THREAD_LIMIT"]  # it would overrule the job's choice
    return defaults | own


def _whereabouts(job: ClassAd, scratch: str, cwd: str, slot: str) -> dict[str, str]:
    job_ad = {"_CONDOR_JOB_AD": f"{scratch}/{JOB_AD_FILE}"}
    if job.integer("JobUniverse") == _SCHEDULER_UNIVERSE:
        return job_ad | {"CONDOR_ID": f"{job.integer('ClusterId')}.{job.integer('ProcId')}"}
    return {
        **job_ad,
        **dict.fromkeys(_TEMPORARY, temporary.temporary_folder(scratch)),
        "BATCH_SYSTEM": "HTCondor",  # what tools test for, to learn which variables to read
        "_CONDOR_BIN": _commands_folder(),
        "_CONDOR_JOB_IWD": cwd,
        "_CONDOR_JOB_PIDS": "",
        "_CONDOR_MACHINE_AD": f"{scratch}/{MACHINE_AD_FILE}",
        "_CONDOR_SCRATCH_DIR": scratch,
        "_CONDOR_SLOT": slot.partition("@")[0],
    }


_folders: Lookups[str, bool] = Lookups(os.path.isdir)


def _home_of(user: str) -> str | None:
    try:
        home = account.pw_dir if (account := find_account(user)) else None
    except DirectoryError:
        if user != own_account():
            raise
        home = os.environ.get("HOME")
    try:
        return home if home and _folders.get(home) else None
    except TimeoutError:  # it is on a file server, and a job that needs it will wait for that
        return home


@cache
def _commands_folder() -> str:
    return sysconfig.get_path("scripts")


@cache
def _default_path() -> str:
    return ":".join(dict.fromkeys((*_SYSTEM_PATH, _commands_folder())))
