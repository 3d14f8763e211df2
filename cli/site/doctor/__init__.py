"""Checks of one host, each of which says how to mend what it finds."""

from collections.abc import Callable, Iterator

from ....shared.config import Config
from ....shared.errors import KunturError
from ....shared.supervision.hosts import other_host
from ...pool.home import Home
from ..home import SiteHome
from . import brokers, host, mail, users
from .findings import Finding, Level

Check = Callable[[Home, Config], Iterator[Finding]]

_EVERYWHERE: dict[str, Check] = {
    "processes": host.processes,
    "queue": host.queue,
    "brokers": brokers.logins,
    "secrets": host.secrets,
    "mail": mail.mail,
    "disk": host.disks,
    "cgroups": host.cgroups,
}
_SHARED: dict[str, Check] = {
    "isolation": host.isolation,
    "service": host.service,
    "certificates": brokers.certificates,
    "manager": brokers.administration,
    "users": users.job_users,
}


def examine(home: Home) -> Iterator[Finding]:
    if not home.config.exists():
        fix = f"Run `{home.start_command}`, or for a shared pool `kuntur setup` or `kuntur join`."
        yield Finding(Level.FAIL, "pool", f"there is none in {home.path}", fix)
        return
    if other := other_host(home.path):
        fix = f"Run this on {other}. If that host has crashed, run: {home.start_command}"
        yield Finding(Level.FAIL, "pool", f"it was started on {other}", fix)
        return
    try:
        config = home.load_config()
    except KunturError as error:
        yield Finding(Level.FAIL, "configuration", str(error), "Correct that line.")
        return
    yield Finding(Level.OK, "configuration", str(home.config))
    for warning in config.warnings:
        yield Finding(Level.WARN, "configuration", warning, "Correct or remove that line.")
    for subject, check in (_EVERYWHERE | (_SHARED if isinstance(home, SiteHome) else {})).items():
        try:
            yield from check(home, config)
        except (KunturError, OSError) as error:
            fix = "Restore what is missing from a backup, or set this host up again."
            yield Finding(Level.FAIL, subject, f"cannot be checked: {error}", fix)
