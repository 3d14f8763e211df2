"""Makes a central manager, or brings any host's files up to date. It is safe to repeat."""

import asyncio
import re
import shutil
import socket
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from ..pool.accounts import (
    MACHINE,
    NEGOTIATOR,
    SUBMIT,
    check_name,
    new_account,
    user_of,
    write_credentials,
)
from ..pool.home import ADMIN, READER, PoolError, write_whole
from ..pool.status import read_status
from .certificates import Identity, as_text, new_authority, read_certificates
from .choices import Asked, first_brokers, updated_brokers
from .enrolment import Enrolment, provisioners
from .home import BROKER_USER, DEFAULT_PORT, Say, SiteHome
from .installing import add_user, install_host
from .own_brokers import programs_for, renew_certificate
from .records import Brokers, Host, Roster
from .tokens import MAX_AUTHORITY_CHARACTERS

_LOOPBACK_NAME = re.compile(r"(?i)(localhost[46]?|ip6-localhost|ip6-loopback)(\.|$)")


def set_up(home: SiteHome, asked: Asked, say: Say) -> Host:
    home.create()
    with home.turn(say):
        if home.host.exists() and NEGOTIATOR not in Host.read(home).roles:
            return _refresh_member(home, asked, say)
        return _set_up_manager(home, asked, say)


def forget_first_choices(home: SiteHome) -> None:
    """After a new manager failed to start, so that the next try may have another name or port."""
    brokers = Roster.read(home).brokers
    if brokers.own_redis and brokers.own_rabbitmq:  # or their services have its accounts by now
        for path in (home.roster, home.host, home.identity, home.config):
            path.unlink(missing_ok=True)
        shutil.rmtree(home.credentials(ADMIN).parent)


def _refresh_member(home: SiteHome, asked: Asked, say: Say) -> Host:
    host = Host.read(home)
    if asked != Asked():
        raise PoolError(
            f"This host belongs to the pool of {host.manager}, "
            "so here `kuntur setup` takes no option but --no-systemd."
        )
    install_host(home, host, say)
    return host


def _set_up_manager(home: SiteHome, asked: Asked, say: Say) -> Host:
    is_new = not home.roster.exists()
    host = manager_host(None if is_new else Host.read(home), asked)
    roster = _new_roster(host, asked) if is_new else Roster.read(home)
    if not is_new:
        roster.brokers = updated_brokers(roster.brokers, asked)
    _fill_roles(roster, host)
    trusted = _trusted(home, roster.brokers, asked.authority)
    taken = _taken_names(roster.brokers, trusted)
    if is_new and (clashes := taken & {each.user for each in roster.accounts}):
        raise PoolError(
            f"The brokers already have accounts named {', '.join(sorted(clashes))}. "
            "Delete those, unless another pool uses them."
        )
    install_host(home, host, say)
    host.write(home)
    write_whole(home.trusted, trusted, 0o644)
    if roster.brokers.own:
        from_conda = programs_for(home, roster.brokers, say).redis_from_conda
        roster.brokers = replace(roster.brokers, redis_from_conda=from_conda)
        add_user(BROKER_USER, "Runs Kuntur's brokers")
        renew_certificate(home)
    roster.write(home)
    _write_own_credentials(home, roster, host)
    status = read_status(home)
    stopped = () if status and status.master.is_alive else roster.brokers.own
    asyncio.run(Enrolment(home, say).apply(roster.accounts, stopped))
    return host


def manager_host(earlier: Host | None, asked: Asked) -> Host:
    name = earlier.name if earlier else asked.name or _own_name()
    if asked.name not in (None, name):
        raise PoolError(f"--name cannot change, since every host knows this one as {name}.")
    check_name(name, "--name")
    domain = asked.uid_domain or (earlier.uid_domain if earlier else _domain_of(name))
    check_name(domain, "--uid-domain")
    works = bool(earlier and MACHINE in earlier.roles) if asked.worker is None else asked.worker
    return Host(name, [SUBMIT, NEGOTIATOR, *[MACHINE] * works], name, domain)


def _own_name() -> str:
    """As `hostname -f` gives it. `socket.getfqdn` looks the address up, and may find localhost."""
    name = socket.gethostname()
    try:
        canonical = socket.getaddrinfo(name, None, flags=socket.AI_CANONNAME)[0][3]
    except (OSError, UnicodeError):
        canonical = ""
    for each in (canonical, name):
        if each and not _LOOPBACK_NAME.match(each):
            return each
    raise PoolError(
        f"This host calls itself {name}, by which no other host can reach it. "
        "Give the name or address by which they do with --name."
    )


def _domain_of(name: str) -> str:
    domain = name.partition(".")[2]
    return domain if domain and not domain.replace(".", "").isdigit() else name


def _new_roster(host: Host, asked: Asked) -> Roster:
    admin = new_account(ADMIN)
    brokers = first_brokers(asked, host.name, admin)
    if brokers.own:
        try:
            socket.getaddrinfo(host.name, None)
        except (OSError, UnicodeError):
            raise PoolError(
                f"The name {host.name} does not resolve. Add it to DNS, "
                "or give the name or address by which all hosts reach this one with --name."
            ) from None
    first = asked.port or DEFAULT_PORT
    for port in [first] * brokers.own_redis + [first + 1, first + 2] * brokers.own_rabbitmq:
        _require_free(port)
    return Roster(brokers, [admin] if brokers.own_redis else [])


def _require_free(port: int) -> None:
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("", port))
    except OSError as error:
        raise PoolError(
            f"The brokers cannot have port {port}: {error.strerror}. Choose others with --port."
        ) from None


def _fill_roles(roster: Roster, host: Host) -> None:
    users = {each.user for each in roster.accounts}
    for role in (READER, *host.roles):
        if user_of(role, host.name) not in users:
            roster.accounts.append(new_account(role, host.name))
    if MACHINE not in host.roles:
        roster.retire([e for e in roster.accounts if e.user == user_of(MACHINE, host.name)])


def _trusted(home: SiteHome, brokers: Brokers, given: str | None) -> str:
    if home.roster.exists() and home.trusted.exists() and not given:
        return home.trusted.read_text()
    if not given and not (brokers.own_redis and brokers.own_rabbitmq):
        raise PoolError(f"{home.trusted} is missing. Name the brokers' authority with --authority.")
    certificates = read_certificates(Path(given)) if given else []
    if brokers.own:
        if not home.authority.exists():
            new_authority(datetime.now(UTC)).write(home.authority)
        certificates.append(Identity.read(home.authority).certificate)
    text = as_text(list(dict.fromkeys(certificates)))
    if len(text) > MAX_AUTHORITY_CHARACTERS:
        raise PoolError(f"{given} is too large for a token. Keep only the brokers' own authority.")
    return text


def _taken_names(brokers: Brokers, trusted: str) -> set[str]:
    """The accounts that existing services have. Asking proves their URLs before any is stored."""
    with tempfile.NamedTemporaryFile("w", suffix=".pem") as authority:
        authority.write(trusted)
        authority.flush()
        services = provisioners(brokers, authority.name)
        theirs = services.keys() - brokers.own
        return {name for kind in theirs for name in asyncio.run(services[kind].users())}


def _write_own_credentials(home: SiteHome, roster: Roster, host: Host) -> None:
    users = {user_of(role, host.name) for role in (READER, *host.roles)}
    own = [each for each in roster.accounts if each.user in users]
    write_credentials(home, {each.user: roster.credentials(each, home) for each in own})
    for account in roster.retired:
        if account.user not in users:
            home.credentials(account.user).unlink(missing_ok=True)
