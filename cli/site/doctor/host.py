"""Checks of the host itself."""

import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from ....scheduler.queue_losses import how_to_dismiss, read_losses
from ....shared.config import Config
from ....shared.config.settings import pool as settings
from ....shared.config.settings.containment import (
    BASE_CGROUP,
    MOUNT_PRIVATE_DEV_SHM,
    MOUNT_UNDER_SCRATCH,
)
from ....worker.containment.facilities import Status, read_statuses
from ...pool.home import ADMIN, Home, PoolError
from ...pool.logout import login_of
from ...pool.status import read_status
from ..home import SiteHome
from ..installing import run_tool
from ..service import UNIT, has_systemd
from .findings import Finding, Level

_GIB = 2**30
_FAILING_BYTES = 100 * 2**20  # RabbitMQ stops all traffic at 50 MB


def processes(home: Home, config: Config) -> Iterator[Finding]:
    status = read_status(home)
    if status is None or not status.master.is_alive:
        why = f"; it last failed because {status.failure}" if status and status.failure else ""
        fix = f"Run: {home.start_command}"
        yield Finding(Level.FAIL, "processes", f"the master is not running{why}", fix)
        return
    late = [e for e in status.entries if not (e.ready and e.process and e.process.is_alive)]
    for entry in late:
        fix = f"Mend the other findings, or read {config[settings.LOG]}/{entry.label}.log"
        yield Finding(Level.FAIL, "processes", f"{entry.label} is not ready", fix)
    if not late:
        labels = ", ".join(entry.label for entry in status.entries)
        yield Finding(Level.OK, "processes", f"master, {labels}")
    if (login := login_of(status.master.pid)) and login.ends_at_logout:
        yield Finding(
            Level.WARN, "processes", f"they stop when {login.user} logs out", login.advice
        )


def queue(home: Home, config: Config) -> Iterator[Finding]:
    spool = config[settings.SPOOL]
    for loss in read_losses(spool):
        yield Finding(Level.FAIL, "queue", loss, how_to_dismiss(spool))


def service(home: Home, config: Config) -> Iterator[Finding]:
    if not has_systemd():
        return
    try:
        run_tool("systemctl", "is-enabled", UNIT)
    except PoolError:
        yield Finding(Level.WARN, "service", f"{UNIT} does not start at boot", "Run: kuntur setup")
    else:
        yield Finding(Level.OK, "service", f"{UNIT} is enabled")


def secrets(home: Home, config: Config) -> Iterator[Finding]:
    paths = [home.credentials(ADMIN).parent, home.redis, home.rabbitmq]
    if isinstance(home, SiteHome):
        paths += [home.roster, home.authority.parent]
    exposed = [p for p in paths if p.exists() and p.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]
    for path in exposed:
        yield Finding(Level.FAIL, "secrets", f"others can read {path}", f"Run: chmod go= {path}")
    if not exposed:
        yield Finding(Level.OK, "secrets", "closed to other users")


def disks(home: Home, config: Config) -> Iterator[Finding]:
    named = (settings.SPOOL, settings.EXECUTE, settings.LOG, settings.RUN)
    by_device: dict[int, Path] = {}
    for folder in (home.path, *(config[setting] for setting in named)):
        if folder.is_dir():
            by_device.setdefault(folder.stat().st_dev, folder)
        else:
            fix = "Restart this host's master, which makes it."
            yield Finding(Level.FAIL, "disk", f"{folder} is missing", fix)
    for folder in by_device.values():
        yield judge_space(folder, shutil.disk_usage(folder).free)


def judge_space(folder: Path, free: int) -> Finding:
    text = f"{free / _GIB:.1f} GiB free in {folder}"
    if free >= _GIB:
        return Finding(Level.OK, "disk", text)
    fix = "Free some space there, or move EXECUTE, SPOOL or LOG to a larger disk."
    return Finding(Level.FAIL if free < _FAILING_BYTES else Level.WARN, "disk", text, fix)


def cgroups(home: Home, config: Config) -> Iterator[Finding]:
    yield from dict.fromkeys(_judge_cgroups(home, config, each) for each in _startds(home, config))


def isolation(home: Home, config: Config) -> Iterator[Finding]:
    for error in {each.isolation_error for each in _startds(home, config) if each}:
        if error:
            fix = "Give the master the capabilities CAP_SYS_ADMIN and CAP_SYS_CHROOT."
            text = f"jobs share /tmp and /dev/shm, as they cannot have namespaces ({error})"
            yield Finding(Level.FAIL, "isolation", text, fix)
        else:
            own = [config[MOUNT_UNDER_SCRATCH], "/dev/shm" * config[MOUNT_PRIVATE_DEV_SHM], "IPC"]
            text = f"each job has its own {', '.join(filter(None, own))}"
            yield Finding(Level.OK, "isolation", text)


def _startds(home: Home, config: Config) -> list[Status | None]:
    """What each running startd says that it uses."""
    status, said = read_status(home), read_statuses(config)
    startds = [e.process for e in status.entries if e.kind == "startd"] if status else []
    return [said.get(each.pid) for each in startds if each and each.is_alive]


def _judge_cgroups(home: Home, config: Config, startd: Status | None) -> Finding:
    sampled = "limits are checked by sampling, so a job can pass them briefly"
    if startd is None:
        fix = "Try again in a moment, or restart this host's daemons."
        return Finding(Level.WARN, "cgroups", "the startd has not said what it uses", fix)
    if startd.cgroups:
        return Finding(Level.OK, "cgroups", startd.cgroups)
    if startd.cgroup_error:
        text = f"the startd cannot use its cgroup ({startd.cgroup_error}); {sampled}"
        return Finding(Level.FAIL, "cgroups", text, "Remove the cause. The startd keeps trying.")
    if not config[BASE_CGROUP]:
        return Finding(Level.WARN, "cgroups", f"turned off; {sampled}", "Unset BASE_CGROUP.")
    fix = (
        f"Run the master as {UNIT}, on a host that offers the memory controller."
        if isinstance(home, SiteHome)
        else "Where systemd runs: `loginctl enable-linger`, then `kuntur down` and `kuntur up`."
    )
    return Finding(Level.WARN, "cgroups", f"none is delegated; {sampled}", fix)
