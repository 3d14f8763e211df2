"""What a job's process is started with: its command line, environment and signals."""

import os
import sysconfig
from functools import cache, lru_cache

from ..classad import ClassAd
from ..system.accounts import DirectoryError, find_account, own_account
from ..system.blocking import LookupCache
from . import tmpdir
from .arguments import job_arguments, parse_environment
from .job_files import beneath
from .status import Universe

JOB_AD_FILE = ".job.ad"
MACHINE_AD_FILE = ".machine.ad"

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
_TEMPORARY = (*tmpdir.TMPDIR_VARIABLES, "APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR")


def command_line(job: ClassAd, executable: str | None = None) -> list[str]:
    """The program and its arguments. `executable` replaces Cmd if the program has been moved."""
    program = executable or os.path.join(job.string("Iwd"), job.string("Cmd"))
    return [program, *job_arguments(job)]


def starting_folder(job: ClassAd, usual: str) -> str:
    """Where the program starts: where its files are, unless it has a `remote_initialdir`."""
    return beneath(usual, chosen) if (chosen := job.string("RemoteIwd")) else usual


def launch_environment(
    job: ClassAd, *, user: str, scratch: str, cwd: str, cpus: int | None = None, slot: str = ""
) -> dict[str, str]:
    """The job's environment. `cpus` and `slot` (its Name) are left out on the submit host.

    As in HTCondor, the job's own variables win over the defaults, but not over those that say where
    it runs: with `getenv`, it would bring along the submit host's.
    """
    own = _with_defaults(job.string("Environment"), job.string("Env"), user, cpus)
    folders = {"HOME": _home_of(user) or scratch, "PWD": cwd}
    return {**folders, **own, **_location_variables(job, scratch, cwd, slot)}


@lru_cache(maxsize=16)
def _with_defaults(quoted: str, delimited: str, user: str, cpus: int | None) -> dict[str, str]:
    own = parse_environment(quoted, delimited)
    defaults = {"PATH": _default_path(), "USER": user, "LOGNAME": user}
    if cpus is not None:
        defaults |= dict.fromkeys(_THREAD_COUNTS, str(cpus))
        if "OMP_NUM_THREADS" in own:
            del defaults["OMP_THREAD_LIMIT"]  # it would overrule the job's choice
    return defaults | own


def _location_variables(job: ClassAd, scratch: str, cwd: str, slot: str) -> dict[str, str]:
    job_ad = {"_CONDOR_JOB_AD": f"{scratch}/{JOB_AD_FILE}"}
    if job.integer("JobUniverse") == Universe.SCHEDULER:
        return job_ad | {"CONDOR_ID": f"{job.integer('ClusterId')}.{job.integer('ProcId')}"}
    return {
        **job_ad,
        **dict.fromkeys(_TEMPORARY, tmpdir.temporary_folder(scratch)),
        "BATCH_SYSTEM": "HTCondor",  # what tools test for, to learn which variables to read
        "_CONDOR_BIN": commands_folder(),
        "_CONDOR_JOB_IWD": cwd,
        "_CONDOR_JOB_PIDS": "",
        "_CONDOR_MACHINE_AD": f"{scratch}/{MACHINE_AD_FILE}",
        "_CONDOR_SCRATCH_DIR": scratch,
        "_CONDOR_SLOT": slot.partition("@")[0],
    }


_folders: LookupCache[str, bool] = LookupCache(os.path.isdir)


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
def commands_folder() -> str:
    return sysconfig.get_path("scripts")


@cache
def _default_path() -> str:
    return ":".join(dict.fromkeys((*_SYSTEM_PATH, commands_folder())))
