"""`kuntur doctor`: checks this host and its brokers, and says how to fix what it finds."""

import asyncio
import logging
import os
import shutil
import socket
import ssl
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pika
from cryptography import x509
from pika.adapters.asyncio_connection import AsyncioConnection
from redis.exceptions import AuthenticationError

from ..scheduler.schedd.mail.delivery import FILE_NAME, read_failures
from ..scheduler.spool import how_to_dismiss, read_losses
from ..shared.agent import process as agent
from ..shared.brokers.amqp_link import amqp_parameters
from ..shared.brokers.credentials import BrokerUrl, Credentials, HostPort, tls_context
from ..shared.brokers.keys import MachineKeys, ScheddKeys
from ..shared.client.text import join_names, local_time, printable, terminal_text
from ..shared.config import Config
from ..shared.config.settings import pool as settings
from ..shared.config.settings.schedd import MAIL, SMTP_SERVER
from ..shared.config.settings.starter import BASE_CGROUP, MOUNT_PRIVATE_DEV_SHM, MOUNT_UNDER_SCRATCH
from ..shared.daemon.hosts import other_host
from ..shared.errors import KunturError
from ..worker.containment.kernel_features import ContainmentStatus, read_statuses
from .borrowed.control import source_statuses
from .brokers.accounts import MACHINE, SUBMIT, is_guest, uses_rabbitmq
from .brokers.certificates import read_certificates
from .brokers.redis import redis_session
from .home import Home, PoolError, SiteHome
from .master.control import live_status, read_status
from .personal.lifecycle import PoolPlan
from .personal.logout import login_of
from .site.brokers import RENEW_WITHIN
from .site.central_settings import fetch, has_unpublished, stored_copy
from .site.enrolment import provisioners
from .site.host import UNIT, has_systemd, run_tool, slot_users, user_exists
from .site.records import HostRecord, Roster


class Severity(StrEnum):
    """How bad a finding is. The value is what `kuntur doctor` prints."""

    OK = "ok"
    WARN = "WARN"
    FAIL = "FAIL"


class DoctorFinding(NamedTuple):
    """One line of `kuntur doctor`'s report, and how to fix what it found."""

    level: Severity
    text: str
    fix: str = ""
    subject: str = ""  # the check's name, unless the check gives another


ok = partial(DoctorFinding, Severity.OK)
warn = partial(DoctorFinding, Severity.WARN)
fail = partial(DoctorFinding, Severity.FAIL)


_GIB = 2**30
_FAILING_BYTES = 100 * 2**20  # RabbitMQ stops all traffic at 50 MB
_RECONFIGURE = f"set {MAIL.name} or {SMTP_SERVER.name}, then run condor_reconfig"
_NOBODY = 65534  # stands for any user who owns nothing here
_COMMAND_SECONDS = 60


def _check_processes(home: Home, config: Config) -> Iterator[DoctorFinding]:
    status = read_status(home)
    if status is None or not status.master.is_alive:
        why = f"; it last failed because {status.failure}" if status and status.failure else ""
        yield fail(f"the master is not running{why}", f"Run: {home.start_command}")
        return
    late = status.late
    if off := [entry.label for entry in status.entries if entry.is_off]:
        yield warn(f"condor_off has stopped {', '.join(off)}", "Run: condor_on")
    for entry in late:
        fix = f"Mend the other findings, or read {config[settings.LOG]}/{entry.label}.log"
        yield fail(f"{entry.label} is not ready", fix)
    if not late:
        yield ok(", ".join(["master", *(e.label for e in status.entries if not e.is_off)]))
    if (login := login_of(status.master.pid)) and login.ends_at_logout:
        yield warn(f"they stop when {login.user} logs out", login.advice)


def _check_queue(home: Home, config: Config) -> Iterator[DoctorFinding]:
    spool = config[settings.SPOOL]
    for loss in read_losses(spool):
        yield fail(loss, how_to_dismiss(spool))


def _check_sources(home: Home, config: Config) -> Iterator[DoctorFinding]:
    if not live_status(home):
        return
    for source in source_statuses(home):
        text, subject = printable(source.text), f"source {source.name}"
        if source.state == "failed":
            fix = f"Mend that, or run: kuntur workers remove {source.name}"
            yield fail(text, fix, subject=subject)
        else:
            yield ok(text, subject=subject)
    if not isinstance(home, SiteHome) and not (home.source_files() or PoolPlan.read(home).machines):
        yield warn("the pool has none", "Run: kuntur workers add ssh HOST")


def _check_service(home: Home, config: Config) -> Iterator[DoctorFinding]:
    if not has_systemd():
        return
    try:
        run_tool("systemctl", "is-enabled", UNIT)
    except PoolError:
        yield warn(f"{UNIT} does not start at boot", "Run: kuntur setup")
    else:
        yield ok(f"{UNIT} is enabled")


def _check_secrets(home: Home, config: Config) -> Iterator[DoctorFinding]:
    paths = [home.credentials_folder, home.redis, home.rabbitmq, home.sources]
    paths += [home.authority.parent]
    if isinstance(home, SiteHome):
        paths += [home.roster]
    exposed = [p for p in paths if p.exists() and p.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]
    for path in exposed:
        yield fail(f"others can read {path}", f"Run: chmod go= {path}")
    if not exposed:
        yield ok("closed to other users")


def _check_disks(home: Home, config: Config) -> Iterator[DoctorFinding]:
    named = (settings.SPOOL, settings.EXECUTE, settings.LOG, settings.RUN)
    by_device: dict[int, Path] = {}
    for folder in (home.path, *(config[setting] for setting in named)):
        if folder.is_dir():
            by_device.setdefault(folder.stat().st_dev, folder)
        else:
            yield fail(f"{folder} is missing", "Restart this host's master, which makes it.")
    for folder in by_device.values():
        yield judge_space(folder, shutil.disk_usage(folder).free)


def judge_space(folder: Path, free: int) -> DoctorFinding:
    text = f"{free / _GIB:.1f} GiB free in {folder}"
    if free >= _GIB:
        return ok(text)
    fix = "Free some space there, or move EXECUTE, SPOOL or LOG to a larger disk."
    return fail(text, fix) if free < _FAILING_BYTES else warn(text, fix)


def _check_cgroups(home: Home, config: Config) -> Iterator[DoctorFinding]:
    yield from dict.fromkeys(_judge_cgroups(home, config, each) for each in _startds(home, config))


def _check_isolation(home: Home, config: Config) -> Iterator[DoctorFinding]:
    for error in {each.isolation_error for each in _startds(home, config) if each}:
        if error:
            fix = "Give the master the capabilities CAP_SYS_ADMIN and CAP_SYS_CHROOT."
            text = f"jobs share /tmp and /dev/shm, as they cannot have namespaces ({error})"
            yield fail(text, fix)
        else:
            own = [config[MOUNT_UNDER_SCRATCH], "/dev/shm" * config[MOUNT_PRIVATE_DEV_SHM], "IPC"]
            yield ok(f"each job has its own {', '.join(filter(None, own))}")


def _startds(home: Home, config: Config) -> list[ContainmentStatus | None]:
    """What each running startd says that it uses."""
    status, said = read_status(home), read_statuses(config)
    startds = [e.process for e in status.entries if e.kind == "startd"] if status else []
    return [said.get(each.pid) for each in startds if each and each.is_alive]


def _judge_cgroups(home: Home, config: Config, startd: ContainmentStatus | None) -> DoctorFinding:
    sampled = "limits are checked by sampling, so a job can pass them briefly"
    if startd is None:
        fix = "Try again in a moment, or restart this host's daemons."
        return warn("the startd has not said what it uses", fix)
    if startd.cgroups:
        return ok(startd.cgroups)
    if startd.cgroup_error:
        text = f"the startd cannot use its cgroup ({startd.cgroup_error}); {sampled}"
        return fail(text, "Remove the cause. The startd keeps trying.")
    if not config[BASE_CGROUP]:
        return warn(f"turned off; {sampled}", "Unset BASE_CGROUP.")
    fix = (
        f"Run the master as {UNIT}, on a host that offers the memory controller."
        if isinstance(home, SiteHome)
        else "Where systemd runs: `loginctl enable-linger`, then `kuntur down` and `kuntur up`."
    )
    return warn(f"none is delegated; {sampled}", fix)


def _check_mail(home: Home, config: Config) -> Iterator[DoctorFinding]:
    status = read_status(home)
    if status and not any(entry.kind == "schedd" for entry in status.entries):
        return
    failures = read_failures(config[settings.LOG] / FILE_NAME, time.time())
    for is_dropped, report, outcome, fix in (
        (False, fail, "cannot be sent", f"Mend that, or {_RECONFIGURE}. It is kept for a day."),
        (True, warn, "was given up", "Check the address. This is shown for a week at most."),
    ):
        if alike := [each for each in failures if each.is_dropped == is_dropped]:
            last, who = alike[-1], join_names(each.recipient for each in alike)
            text = f"mail to {who} {outcome}. At {local_time(int(last.time))}: {last.error}"
            yield report(terminal_text(text.encode()), fix)
    if failures:
        return
    program, server = config[MAIL], config[SMTP_SERVER]
    if server or shutil.which(program):
        yield ok(f"through {server or program}; none has failed")
    elif program == MAIL.default:
        # Most hosts have no mail program, and most jobs ask for no mail.
        yield ok(f"not set up, and none waits; to get mail, {_RECONFIGURE}")
    else:
        yield warn(f"there is no program {program}", f"Install it, or {_RECONFIGURE}.")


def _check_job_users(home: Home, config: Config) -> Iterator[DoctorFinding]:
    assert isinstance(home, SiteHome)
    if MACHINE in HostRecord.read(home).roles:
        wanted = slot_users(config)
        if missing := [name for name in wanted if not user_exists(name)]:
            yield fail(f"no account {', '.join(missing)}", "Run: kuntur setup")
        else:
            yield ok(f"{len(wanted)} slot users")
    yield _interpreter()
    for path, test in (
        (home.config, "-r"),
        (config[settings.RUN], "-x"),
        (config[settings.EXECUTE], "-x"),
    ):
        if _failure_as_nobody("test", test, str(path)):
            fix = "Let everyone through the folders above it (chmod o+x), then run: kuntur setup"
            yield fail(f"ordinary users cannot reach {path}", fix)


def _interpreter() -> DoctorFinding:
    if refusal := _failure_as_nobody(sys.executable, "-P", "-c", f"import click, {agent.__name__}"):
        return fail(
            f"ordinary users cannot run Kuntur with {sys.executable}: {refusal}",
            "Install Kuntur and its Python where everyone can read them, such as /opt/kuntur.",
        )
    return ok(f"everyone can run {sys.executable}")


def _failure_as_nobody(*command: str) -> str:
    """Why the command fails for an ordinary user, if it does."""
    try:
        result = subprocess.run(
            command,
            user=_NOBODY,
            group=_NOBODY,
            extra_groups=[],
            cwd="/",
            env={"PATH": os.defpath},
            capture_output=True,
            text=True,
            timeout=_COMMAND_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if result.returncode == 0:
        return ""
    return result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"


_TIMEOUT_SECONDS = 10
_DURABLE = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
_RENEW = "Run on the manager: kuntur renew. An existing service's is renewed by its owner."


def _check_logins(home: Home, config: Config) -> Iterator[DoctorFinding]:
    if not isinstance(home, SiteHome) and not live_status(home):
        return  # its ports may be someone else's by now
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    for user, credentials in _all_credentials(home).items():
        problems = asyncio.run(_login_problems(credentials))
        for text, is_refusal in problems:
            yield fail(text, _login_fix(home, text, is_refusal), subject=f"account {user}")
        if not problems:
            brokers = "Redis and RabbitMQ" if credentials.amqp else "Redis"
            yield ok(f"logs in to {brokers}", subject=f"account {user}")


def _all_credentials(home: Home) -> dict[str, Credentials]:
    files = sorted(home.credentials_folder.glob("*.json"))
    return {file.stem: Credentials.read(file) for file in files}


async def _login_problems(credentials: Credentials) -> list[tuple[str, bool]]:
    """What failed, each with whether it was the broker that refused the account."""
    problems = []
    try:
        async with redis_session(credentials.collector, credentials.authority) as redis:
            await redis.ping()
    except PoolError as error:
        problems.append((str(error), isinstance(error.__cause__, AuthenticationError)))
    nodes = amqp_parameters(credentials.amqp, credentials.authority) if credentials.amqp else ()
    for node in nodes:
        if failure := await _amqp_failure(node):
            text = f"RabbitMQ at {node.host}:{node.port}: {failure}"
            problems.append((text, "REFUSED" in failure))
    return problems


async def _amqp_failure(node: pika.ConnectionParameters) -> str:
    outcome: asyncio.Future[str] = asyncio.get_running_loop().create_future()
    AsyncioConnection(
        node,
        on_open_callback=lambda connection: connection.close(),
        on_open_error_callback=lambda _, error: outcome.set_result(repr(error)),
        on_close_callback=lambda *_: outcome.set_result(""),
        custom_ioloop=asyncio.get_running_loop(),
    )
    return await outcome


def _login_fix(home: Home, text: str, is_refusal: bool) -> str:
    if not isinstance(home, SiteHome):
        return "Run `kuntur down`, then `kuntur up`."
    if is_refusal and home.roster.exists():
        return "Run `kuntur setup`, which makes the accounts again."
    if is_refusal:
        return "This host was revoked or replaced. Join again with a new token."
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return "See the findings about certificates."
    return "Check that the broker runs, that its name resolves, and that its port is open to here."


def _check_certificates(home: Home, config: Config) -> Iterator[DoctorFinding]:
    assert isinstance(home, SiteHome)
    now = datetime.now(UTC)
    for each in read_certificates(home.trusted):
        fix = "Make a new authority, and join every host again."
        yield judge_expiry(f"the authority in {home.trusted}", each.not_valid_after_utc, now, fix)
    urls = (url for c in _all_credentials(home).values() for url in (c.collector, c.amqp) if url)
    for server in dict.fromkeys(s for url in urls for s in BrokerUrl.parse(url).servers):
        try:
            expires = _served_certificate(server, str(home.trusted)).not_valid_after_utc
        except ssl.SSLCertVerificationError as error:
            fix = f"Check this host's clock. {_RENEW} If the pool was made anew, join again."
            yield fail(f"{server}: {error.verify_message}", fix)
        except OSError:
            continue  # the logins have reported it
        else:
            yield judge_expiry(f"that of {server}", expires, now, _RENEW)


def judge_expiry(whose: str, expires: datetime, now: datetime, fix: str) -> DoctorFinding:
    if expires <= now:
        return fail(f"{whose} expired on {expires:%Y-%m-%d}", fix)
    text = f"{whose} is valid until {expires:%Y-%m-%d}"
    return warn(text, fix) if expires - now < RENEW_WITHIN else ok(text)


def _served_certificate(server: HostPort, authority: str) -> x509.Certificate:
    with (
        socket.create_connection(server, _TIMEOUT_SECONDS) as plain,
        tls_context(authority).wrap_socket(plain, server_hostname=server.host) as secure,
    ):
        return x509.load_der_x509_certificate(secure.getpeercert(binary_form=True) or b"")


def _check_central_settings(home: Home, config: Config) -> Iterator[DoctorFinding]:
    assert isinstance(home, SiteHome)
    try:
        published = asyncio.run(fetch(home, HostRecord.read(home)))
    except PoolError:
        return  # the logins have reported it
    if published not in (None, stored_copy(home)):
        fix = "Run `condor_reconfig`, which takes them or says why not."
        yield fail("this host lacks the latest central settings", fix)


def _check_administration(home: Home, config: Config) -> Iterator[DoctorFinding]:
    assert isinstance(home, SiteHome)
    if home.roster.exists():
        if has_unpublished(home):
            text = f"{home.central_configs} has changes that are not published to all hosts"
            yield warn(text, "Run: condor_reconfig -all")
        try:
            yield from asyncio.run(_compare_accounts(Roster.read(home), str(home.trusted)))
        except PoolError as error:
            fix = "Start that broker. If its login has changed, give `kuntur setup` the new URL."
            yield fail(f"cannot administer {error}", fix)


async def _compare_accounts(roster: Roster, authority: str) -> list[DoctorFinding]:
    findings = []
    for kind, broker in provisioners(roster.brokers, authority).items():
        users = await broker.users()
        wanted = {e.user for e in roster.accounts if kind == "redis" or uses_rabbitmq(e)}
        stale = ({each.user for each in roster.retired} - wanted) & users
        for names, how in ((wanted - users, "lacks"), (stale, "still has")):
            if names:
                text = f"{kind} {how} the accounts {', '.join(sorted(names))}"
                findings.append(fail(text, "Run: kuntur setup"))
    findings += await _check_redis(roster, authority)
    return findings or [ok("every enrolled host is advertising")]


async def _check_redis(roster: Roster, authority: str) -> list[DoctorFinding]:
    findings = []
    async with redis_session(roster.brokers.redis, authority) as redis:
        for name, wanted in _DURABLE.items():
            if (value := (await redis.config_get(name))[name]) != wanted:
                text = f"Redis has `{name} {value}`, so it can lose jobs"
                findings.append(warn(text, f"Set `{name} {wanted}`."))
        for account in roster.accounts:
            name = account.name
            keys = {MACHINE: MachineKeys(name).heartbeat, SUBMIT: ScheddKeys(name).ad}
            key = keys.get(account.role)
            if key and not is_guest(account) and not await redis.exists(key):
                fix = f"Run `kuntur doctor` there. If it is gone for good: kuntur revoke {name}"
                findings.append(warn(f"{account.user} is silent", fix))
    return findings


Check = Callable[[Home, Config], Iterator[DoctorFinding]]

_EVERYWHERE: dict[str, Check] = {
    "processes": _check_processes,
    "queue": _check_queue,
    "brokers": _check_logins,
    "workers": _check_sources,
    "secrets": _check_secrets,
    "mail": _check_mail,
    "disk": _check_disks,
    "cgroups": _check_cgroups,
}
_SHARED: dict[str, Check] = {
    "isolation": _check_isolation,
    "service": _check_service,
    "certificates": _check_certificates,
    "configuration": _check_central_settings,
    "manager": _check_administration,
    "users": _check_job_users,
}


def examine(home: Home) -> Iterator[DoctorFinding]:
    """Run every check that applies to this kind of pool."""
    if not home.config.exists():
        fix = f"Run `{home.start_command}`, or for a shared pool `kuntur setup` or `kuntur join`."
        yield fail(f"there is none in {home.path}", fix, subject="pool")
        return
    if other := other_host(home.path):
        fix = f"Run this on {other}. If that host has crashed, run: {home.start_command}"
        yield fail(f"it was started on {other}", fix, subject="pool")
        return
    try:
        config = home.load_config()
    except KunturError as error:
        yield fail(str(error), "Correct that line.", subject="configuration")
        return
    yield ok(str(home.config), subject="configuration")
    for warning in config.warnings:
        yield warn(warning, "Correct or remove that line.", subject="configuration")
    for subject, check in (_EVERYWHERE | (_SHARED if isinstance(home, SiteHome) else {})).items():
        try:
            for finding in check(home, config):
                yield finding._replace(subject=finding.subject or subject)
        except (KunturError, OSError) as error:
            fix = "Restore what is missing from a backup, or set this host up again."
            yield fail(f"cannot be checked: {error}", fix, subject=subject)
