"""`kuntur up` and `kuntur down`: configures, starts and stops a personal pool."""

import contextlib
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from ...shared.config import Config, config_from_text
from ...shared.config.settings import master as master_settings
from ...shared.config.settings import pool as settings
from ...shared.daemon import processes
from ...shared.daemon.hosts import other_host
from ...shared.errors import KunturError
from ...shared.macros.source import decode
from ...shared.system.programs import installed_program
from ..brokers.accounts import MACHINE, NEGOTIATOR, SUBMIT, check_name, daemons_of
from ..brokers.programs import BrokerPrograms, find_programs
from ..home import Home, PoolError, Say, make_folders, write_private
from ..master import control, logfiles
from .listening import NOWHERE, ListenAddress
from .logout import scope_prefix

_DIVIDER = "# `kuntur up` rewrites the lines above this one, and keeps any below it.\n"
# In an include line these would be read as a macro, a command, or the line's end or continuation.
_UNFIT_FOR_INCLUDE = re.compile(r"\$\w*\(|[\r\n]|[|\\\s]$")


class UpOptions(NamedTuple):
    """The options of `kuntur up`, which a resumed pool keeps. None is an option not given."""

    cpus: int | None = None
    memory: int | None = None
    workers: int | None = None
    config: str | None = None
    listen: str | None = None
    # These two are settled by the first start, since the stored queue depends on them.
    schedd: str | None = None
    redis_from_conda: bool | None = None

    @classmethod
    def read(cls, home: Home) -> Self:
        try:
            return cls(**json.loads(home.options.read_bytes()))
        except FileNotFoundError:
            return cls()
        except (ValueError, TypeError) as error:
            raise PoolError(f"{home.options} is damaged ({error}). Remove it.") from None

    def write(self, home: Home) -> None:
        write_private(home.options, json.dumps(self._asdict(), indent=2) + "\n")

    def updated(self, newer: "UpOptions") -> "UpOptions":
        given = {name: value for name, value in newer._asdict().items() if value is not None}
        return self._replace(**given)

    @property
    def worker_count(self) -> int:
        return 1 if self.workers is None else self.workers

    def machines(self, host: str) -> list[str]:
        if self.worker_count == 1:
            return [host]
        return [f"worker{number}.{host}" for number in range(1, self.worker_count + 1)]


def config_text(options: UpOptions, host_cpus: int, host_memory: int, earlier: str) -> str:
    """The new condor_config. Unless sizes were chosen, the workers share the host equally."""
    workers = options.workers or 1
    lines = [
        "LOCAL_DIR = $(CONFIG_ROOT)",
        f"NUM_CPUS = {options.cpus or max(1, host_cpus // workers)}",
        f"MEMORY = {options.memory or max(1, host_memory // workers)}",
    ]
    if workers > 1:
        lines.append(f"WORKERS_ON_HOST = {workers}")
    if options.schedd:
        lines.append(f"SCHEDD_NAME = {options.schedd}")
    if options.config:
        lines.append(f"include : {_includable(options.config)}")
    return "".join(f"{line}\n" for line in lines) + _DIVIDER + earlier.partition(_DIVIDER)[2]


def read_config_text(home: Home) -> str:
    try:
        text = re.sub(r"\r\n?", "\n", decode(home.config.read_bytes()))
    except FileNotFoundError:
        return ""
    if text and _DIVIDER not in text:
        raise PoolError(
            f"{home.config} is not the file that `kuntur up` writes. "
            "Move it elsewhere and name it with --config."
        )
    return text


def _includable(path: str) -> str:
    if found := _UNFIT_FOR_INCLUDE.search(path):
        raise PoolError(f"The configuration file's path cannot have {found[0]!r} in it: {path!r}")
    if not Path(path).is_file() and path != "/dev/null":
        raise PoolError(
            f"The pool's configuration file, {path}, is missing or is not a regular file. "
            "Name another with --config, or none with --config /dev/null."
        )
    return path


class PoolPlan(NamedTuple):
    """What `kuntur up` tells the master to run."""

    programs: BrokerPrograms
    machines: list[str]
    schedds: list[str]
    daemons: list[tuple[str, str]]  # each one's kind and broker account
    listen: ListenAddress | None = None

    @classmethod
    def read(cls, home: Home) -> Self:
        return msgspec.convert(json.loads(home.plan.read_bytes()), cls)

    def write(self, home: Home) -> None:
        write_private(home.plan, json.dumps(self))


def prepare_pool(
    home: Home, earlier: UpOptions, asked: UpOptions, say: Say
) -> tuple[PoolPlan, Config]:
    """Write the pool's configuration, and plan its start. A failure leaves the old one in place."""
    options = earlier.updated(asked)
    if options.config and os.path.realpath(options.config) == os.path.realpath(home.config):
        raise PoolError(f"--config cannot name {home.config}, which `kuntur up` writes.")
    host = config_from_text()
    old_text = read_config_text(home)
    sizes = host[settings.DETECTED_CPUS], host[settings.DETECTED_MEMORY]
    write_private(home.config, config_text(options, *sizes, old_text))
    try:
        config = home.load_config()
        for warning in _warnings(home, config, earlier, asked):
            say(f"Warning: {warning}")
        plan = _plan(config, options, say)
        make_folders(config)
    except (KunturError, OSError):
        write_private(home.config, old_text)
        raise
    options._replace(
        schedd=options.schedd or plan.schedds[0], redis_from_conda=plan.programs.redis_from_conda
    ).write(home)
    return plan, config


def _plan(config: Config, options: UpOptions, say: Say) -> PoolPlan:
    for setting in (settings.FULL_HOSTNAME, settings.SCHEDD_NAME):
        check_name(config[setting], f"{config.source(setting.name)}: {setting.name}")
    schedd = config[settings.SCHEDD_NAME]
    machines = options.machines(config[settings.FULL_HOSTNAME])
    roles = [(SUBMIT, schedd), (NEGOTIATOR, ""), *((MACHINE, machine) for machine in machines)]
    daemons = [daemon for role in roles for daemon in daemons_of(*role)]
    listen = None
    if options.listen not in (None, "", NOWHERE):
        listen = ListenAddress.resolve(str(options.listen), config[settings.FULL_HOSTNAME])
        if listen.is_loopback:
            say(f"Warning: --listen {options.listen} is on loopback, which no other host reaches")
    source = config[master_settings.BROKER_SOURCE]
    programs = find_programs(source, bool(options.redis_from_conda), say)
    return PoolPlan(programs, machines, [schedd], daemons, listen)


def _warnings(home: Home, config: Config, earlier: UpOptions, asked: UpOptions) -> Iterator[str]:
    yield from config.warnings
    for flag, name, value in (("cpus", "NUM_CPUS", asked.cpus), ("memory", "MEMORY", asked.memory)):
        if value and config.lookup(name) != str(value):
            yield f"{config.source(name)}: {name} overrides --{flag}"
    if earlier.schedd not in (None, config[settings.SCHEDD_NAME]):
        yield f"jobs that were queued under SCHEDD_NAME = {earlier.schedd} are kept, but not run"
    named = os.environ.get("CONDOR_CONFIG")
    if named and os.path.realpath(named) != os.path.realpath(home.config):
        yield f"CONDOR_CONFIG makes commands read {named}, but this pool reads {home.config}"


SILENCE_SECONDS = 30
_WRITE_POLL_SECONDS = 0.5


def up(home: Home, asked: UpOptions, say: Say) -> bool:
    """Start the pool, and return once a job could run. False if it was running already."""
    home.create()
    with home.changing(say):
        require_no_other_host(home, say)
        home.program.unlink(missing_ok=True)
        home.program.symlink_to(installed_program("kuntur"))
        earlier = UpOptions.read(home)
        status = control.read_status(home)
        if status and status.master.is_alive and status.phase != "stopping":
            _require_same(earlier, asked)
            if any(entry.is_off for entry in status.entries):
                say("Starting the daemons that condor_off has stopped...")
                control.send_order(home, control.DaemonOrder("on"))
            control.await_ready(home)
            return False
        plan, config = prepare_pool(home, earlier, asked, say)
        if status:
            processes.end_processes([status.master], signal.SIGTERM, control.STOP_SECONDS)
            control.end_services(status, keep_jobs=True)
        say("Starting the pool...")
        start_master(home, plan, config[settings.LOG])
        for repair in control.running_status(home).repairs:
            say(repair)
        return True


def down(home: Home, say: Say) -> bool:
    """Stop the pool and its jobs. Returns whether anything was running."""
    if not home.lock.exists():
        return False
    home.check_owner()
    with home.changing(say):
        require_no_other_host(home, say)
        status = control.read_status(home)
        if status is None:
            return False
        was_running = status.has_processes
        control.stop_everything(home, status)
        home.status.unlink(missing_ok=True)
        return was_running


def start_master(home: Home, plan: PoolPlan, logs: Path) -> None:
    """Start the master, and wait until all of `plan` is ready. A failure leaves nothing running."""
    plan.write(home)
    log = logs / "master.log"
    log_start = logfiles.size(log)
    with log.open("ab") as stream:
        master = subprocess.Popen(
            [*scope_prefix(), sys.executable, "-P", "-m", str(__package__), home.path],
            env=home.environment(),
            cwd=home.path,
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
        )
    try:
        while master.poll() is None:
            status = control.read_status(home)
            if status and status.master.pid == master.pid and status.phase == "running":
                return
            time.sleep(control.POLL_SECONDS)
    except KeyboardInterrupt:
        master.terminate()
        master.wait()
        raise
    status = control.read_status(home)
    if status and status.master.pid == master.pid:
        control.end_services(status, keep_jobs=False)
        if status.failure:
            raise PoolError(f"The pool did not start: {status.failure}")
    last_error = logfiles.last_error(log, log_start)
    raise PoolError(f"The pool did not start: its master ended.\n{last_error}\nIts log is {log}")


def _require_same(running: UpOptions, asked: UpOptions) -> None:
    running = running._replace(workers=running.worker_count, listen=running.listen or NOWHERE)
    changed = [
        f"--{name}"
        for name, old, new in zip(UpOptions._fields, running, running.updated(asked), strict=True)
        if old != new
    ]
    if changed:
        raise PoolError(
            f"The pool is already running, with another {' and '.join(changed)}. "
            "To change that, run `kuntur down` first; the queue is kept."
        )


def require_no_other_host(home: Home, say: Say) -> None:
    """Raise PoolError if the pool runs on another host, as on login nodes that share a home.

    A master holds a lock, but some file systems keep locks to one host, and a pool outlives its
    master. So the pool also counts as running for as long as its master or its Redis writes.
    """
    host = other_host(home.path)
    if host is None:
        return
    running = (
        f"The pool in {home.path} is running on {host}. Use it or stop it there, or set "
        "KUNTUR_HOME to another folder for a second pool."
    )
    if _is_locked(home):
        raise PoolError(f"{running} If {host} is off for good, remove {home.master_lock}")
    written = _last_write(home)
    home.lock.touch()  # both times are then by the file server's clock
    left = SILENCE_SECONDS - max(0, home.lock.stat().st_mtime - written)
    if left > 0:
        say(f"The pool was started on {host}. Checking that it has stopped there...")
    deadline = time.monotonic() + left
    while time.monotonic() < deadline:
        time.sleep(_WRITE_POLL_SECONDS)
        if _last_write(home) > written:
            raise PoolError(running)
    say(f"The pool no longer runs on {host}.")


def _is_locked(home: Home) -> bool:
    with home.master_lock.open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _last_write(home: Home) -> float:
    times = [0.0]
    for path in (home.status, *home.redis.glob("appendonlydir/*.aof")):
        # NFS answers `stat` from its cache, but asks the server when a file is opened.
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            times.append(os.fstat(file.fileno()).st_mtime)
    return max(times)
