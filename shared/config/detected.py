"""Detects what is known before any file is read: the pool's folder, and facts about this host."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from ..errors import KunturError
from ..macros import MacroTable
from ..version import HTCONDOR_VERSION

SITE_CONFIG = Path("/etc/kuntur/condor_config")
HOST_VARIABLE = "KUNTUR_HOST"
NO_POOL_HERE = f"Pools run on Linux. Name a submit host, with {HOST_VARIABLE}=user@host."


def named_host(environ: Mapping[str, str] = os.environ) -> str:
    """The submit host on which commands are to work through ssh. Empty if that is this one."""
    return environ.get(HOST_VARIABLE, "").strip()


def pool_home(environ: Mapping[str, str] = os.environ) -> Path:
    """The folder of a personal pool's state."""
    if home := environ.get("KUNTUR_HOME"):
        return Path(os.path.abspath(os.path.expanduser(home)))
    return state_home(environ) / "kuntur"


def state_home(environ: Mapping[str, str] = os.environ) -> Path:
    """The folder in which the user's programs keep their state."""
    state = environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):  # the XDG specification has relative paths ignored
        state = os.path.expanduser("~/.local/state")
    return Path(state)


def uses_site(environ: Mapping[str, str] = os.environ) -> bool:
    """Whether commands use this host's shared pool, as the user has no personal one."""
    return (
        not environ.get("KUNTUR_HOME")
        and os.path.exists(SITE_CONFIG)
        and not os.path.exists(pool_home(environ) / "master.json")
    )


def _cpus(table: MacroTable) -> int:
    from ..system.own_cgroup import folders_of, limits_of

    quota = limits_of(folders_of().values()).cpus
    granted = _slurm_grant(table, "SLURM_CPUS_ON_NODE")
    return max(1, int(min(len(os.sched_getaffinity(0)), quota, *granted)))


def _memory(table: MacroTable) -> int:
    from ..system.own_cgroup import folders_of, limits_of

    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allowed = int(min(installed, limits_of(folders_of().values()).memory_bytes)) >> 20
    cores = _slurm_grant(table, "SLURM_CPUS_ON_NODE")
    by_core = [size * n for size in _slurm_grant(table, "SLURM_MEM_PER_CPU") for n in cores]
    return min([allowed, *(_slurm_grant(table, "SLURM_MEM_PER_NODE") or by_core)])


def _slurm_grant(table: MacroTable, variable: str) -> list[int]:
    """What Slurm granted the job that this runs in, if any. Slurm may not use cgroups for it."""
    text = table.environ.get(variable, "")
    return [int(text)] if text.isdecimal() and int(text) else []


def _uname() -> "os.uname_result":
    if not hasattr(os, "uname"):
        raise KunturError(NO_POOL_HERE)
    return os.uname()


def _arch(_: MacroTable) -> str:
    machine = _uname().machine
    return {"x86_64": "X86_64", "i686": "INTEL", "i386": "INTEL"}.get(machine, machine)


def _commands_folder(_: MacroTable) -> str:
    import sysconfig

    return sysconfig.get_path("scripts")


def user_name() -> str:
    """This process's user, or its number if that has no account."""
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _of_release(attribute: str) -> Callable[[MacroTable], object]:
    def detect(_: MacroTable) -> object:
        from ..system.os_release import this_release

        return this_release()[attribute]

    return detect


DETECTED: dict[str, Callable[[MacroTable], object]] = {
    "KUNTUR_HOME": lambda table: pool_home(table.environ),
    "FULL_HOSTNAME": lambda _: _uname().nodename,
    "HOSTNAME": lambda table: (table.lookup("FULL_HOSTNAME") or "").partition(".")[0],
    "LIBEXEC": _commands_folder,
    "ARCH": _arch,
    "OPSYS": lambda _: _uname().sysname.upper(),
    **{
        name.upper(): _of_release(name)
        for name in ("OpSysName", "OpSysVer", "OpSysMajorVer", "OpSysAndVer")
    },
    "DETECTED_CPUS": _cpus,
    "DETECTED_CORES": _cpus,
    "DETECTED_CPUS_LIMIT": _cpus,
    "DETECTED_MEMORY": _memory,
    "USERNAME": lambda _: user_name(),
    "REAL_UID": lambda _: os.getuid(),
    "REAL_GID": lambda _: os.getgid(),
    "PID": lambda _: os.getpid(),
    "PPID": lambda _: os.getppid(),
    "CONDOR_VERSION": lambda _: HTCONDOR_VERSION,
    "ISLINUX": lambda _: "true",
    "ISWINDOWS": lambda _: "false",
    "MINUTE": lambda _: 60,
    "HOUR": lambda _: 3600,
}
