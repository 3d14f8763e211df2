"""`kuntur setup`: makes a central manager, or updates any host's files. It is safe to repeat."""

import asyncio
import re
import shutil
import socket
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from ...shared.brokers.credentials import BadUrlError, BrokerUrl, HostPort
from ..brokers.accounts import (
    MACHINE,
    NEGOTIATOR,
    SUBMIT,
    VHOST,
    BrokerAccount,
    check_name,
    new_account,
    user_of,
    write_credentials,
)
from ..brokers.certificates import TlsIdentity, new_authority, read_certificates, to_pem
from ..brokers.programs import LOOPBACK
from ..home import ADMIN, BROKER_USER, DEFAULT_PORT, READER, PoolError, Say, SiteHome, write_file
from ..master.control import live_status
from .brokers import authority_file, programs_for, renew_certificate
from .central_settings import set_up_central_settings
from .enrolment import MAX_AUTHORITY_CHARACTERS, Enrolment, provisioners
from .host import add_user, install_host
from .records import HostRecord, Roster, SiteBrokers

_API_PORT = 15671
_LOOPBACK_NAME = re.compile(r"(?i)(localhost[46]?|ip6-localhost|ip6-loopback)(\.|$)")


class SetupOptions(NamedTuple):
    """The options of `kuntur setup`. None is an option not given."""

    name: str | None = None
    uid_domain: str | None = None
    worker: bool | None = None
    port: int | None = None
    redis: str | None = None
    rabbitmq: str | None = None
    rabbitmq_api: tuple[str, ...] = ()
    authority: str | None = None


def first_brokers(asked: SetupOptions, manager: str, admin: BrokerAccount) -> SiteBrokers:
    """The brokers of a new manager: its own, or the services that the options name."""
    if bool(asked.redis or asked.rabbitmq) != bool(asked.authority):
        raise PoolError(
            "--authority goes with --redis or --rabbitmq: "
            "it names the certificate of whoever signed theirs."
        )
    port = asked.port or DEFAULT_PORT
    login = admin.user, admin.password
    own = SiteBrokers(
        redis=str(BrokerUrl("rediss", *login, (HostPort(manager, port),), "", {})),
        rabbitmq=str(BrokerUrl("amqps", *login, (HostPort(manager, port + 1),), VHOST, {})),
        rabbitmq_api=[f"https://{LOOPBACK}:{port + 2}"],
        own_redis=not asked.redis,
        own_rabbitmq=not asked.rabbitmq,
    )
    return updated_brokers(own, asked._replace(port=None))


def updated_brokers(earlier: SiteBrokers, asked: SetupOptions) -> SiteBrokers:
    """Apply new options. A service's URL may change, as for a new password, but not who runs it."""
    if (asked.redis and earlier.own_redis) or (
        (asked.rabbitmq or asked.rabbitmq_api) and earlier.own_rabbitmq
    ):
        raise PoolError("This manager runs that broker itself, so it takes no URL for it.")
    if asked.port and asked.port != _first_port(earlier):
        raise PoolError("--port cannot change, since every host knows the brokers by their ports.")
    redis, rabbitmq, apis = earlier.redis, earlier.rabbitmq, earlier.rabbitmq_api
    if asked.redis:
        redis = str(_redis_url(asked.redis))
    if asked.rabbitmq:
        url = _parse(asked.rabbitmq, "--rabbitmq", "amqps")
        rabbitmq = str(url._replace(path=url.path or VHOST))
        if url.servers != BrokerUrl.parse(earlier.rabbitmq).servers:
            apis = [f"https://{HostPort(server.host, _API_PORT)}" for server in url.servers]
    apis = [_api_url(each) for each in asked.rabbitmq_api] or apis
    return replace(earlier, redis=redis, rabbitmq=rabbitmq, rabbitmq_api=apis)


def _first_port(brokers: SiteBrokers) -> int:
    if brokers.own_redis:
        return BrokerUrl.parse(brokers.redis).servers[0].port
    return BrokerUrl.parse(brokers.rabbitmq).servers[0].port - 1


def _redis_url(text: str) -> BrokerUrl:
    url = _parse(text, "--redis", "rediss", "rediss+sentinel")
    if not url.uses_sentinel and int(url.path or 0):
        raise PoolError("--redis must name database 0: accounts cannot be confined to another.")
    return url


def _parse(text: str, option: str, *schemes: str) -> BrokerUrl:
    try:
        url = BrokerUrl.parse(text)
    except BadUrlError as error:
        raise PoolError(f"{option}: {error}") from None
    if url.scheme not in schemes:
        allowed = " or ".join(f"{scheme}://" for scheme in schemes)
        raise PoolError(f"{option} must start with {allowed}, since links between hosts use TLS.")
    if not url.password:
        raise PoolError(
            f"{option} needs an administrator's login: {url.scheme}://USER:PASSWORD@..."
        )
    return url


def _api_url(text: str) -> str:
    with suppress(ValueError):
        url = urlsplit(text)
        is_local = url.hostname in ("localhost", LOOPBACK, "::1")
        fits = url.hostname and url.port != 0 and not url.username
        if fits and (url.scheme == "https" or (url.scheme == "http" and is_local)):
            return text
    raise PoolError(
        "--rabbitmq-api is https://HOST:PORT, or http://localhost:PORT. "
        "Its login is that of --rabbitmq."
    )


def set_up(home: SiteHome, asked: SetupOptions, say: Say) -> HostRecord:
    home.create()
    with home.changing(say):
        if home.host.exists() and NEGOTIATOR not in HostRecord.read(home).roles:
            return _refresh_member(home, asked, say)
        return _set_up_manager(home, asked, say)


def undo_first_setup(home: SiteHome) -> None:
    """Forget a new manager that failed to start, so that it can have another name or port."""
    brokers = Roster.read(home).brokers
    if brokers.own_redis and brokers.own_rabbitmq:  # or their services have its accounts by now
        central = home.published, home.central_copy
        for path in (home.roster, home.host, home.identity, home.config, *central):
            path.unlink(missing_ok=True)
        shutil.rmtree(home.credentials_folder)


def _refresh_member(home: SiteHome, asked: SetupOptions, say: Say) -> HostRecord:
    host = HostRecord.read(home)
    if asked != SetupOptions():
        raise PoolError(
            f"This host belongs to the pool of {host.manager}, "
            "so here `kuntur setup` takes no option but --no-systemd."
        )
    install_host(home, host, say)
    return host


def _set_up_manager(home: SiteHome, asked: SetupOptions, say: Say) -> HostRecord:
    is_new = not home.roster.exists()
    host = manager_host(None if is_new else HostRecord.read(home), asked)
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
    home.central_configs.mkdir(0o755, exist_ok=True)
    set_up_central_settings(home, host, is_new, say)
    write_file(home.trusted, trusted, 0o644)
    if roster.brokers.own:
        from_conda = programs_for(home, roster.brokers, say).redis_from_conda
        roster.brokers = replace(roster.brokers, redis_from_conda=from_conda)
        add_user(BROKER_USER, "Runs Kuntur's brokers")
        renew_certificate(home)
    roster.write(home)
    _write_own_credentials(home, roster, host)
    stopped = () if live_status(home) else roster.brokers.own
    asyncio.run(Enrolment(home, say).apply(roster.accounts, stopped))
    return host


def manager_host(earlier: HostRecord | None, asked: SetupOptions) -> HostRecord:
    name = earlier.name if earlier else asked.name or own_name()
    if asked.name not in (None, name):
        raise PoolError(f"--name cannot change, since every host knows this one as {name}.")
    check_name(name, "--name")
    domain = asked.uid_domain or (earlier.uid_domain if earlier else _domain_of(name))
    check_name(domain, "--uid-domain")
    works = bool(earlier and MACHINE in earlier.roles) if asked.worker is None else asked.worker
    return HostRecord(name, [SUBMIT, NEGOTIATOR, *[MACHINE] * works], name, domain)


def own_name() -> str:
    """This host's name, as from `hostname -f`. `socket.getfqdn` could give localhost instead."""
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


def _new_roster(host: HostRecord, asked: SetupOptions) -> Roster:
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


def _fill_roles(roster: Roster, host: HostRecord) -> None:
    users = {each.user for each in roster.accounts}
    for role in (READER, *host.roles):
        if user_of(role, host.name) not in users:
            roster.accounts.append(new_account(role, host.name))
    if MACHINE not in host.roles:
        roster.retire([e for e in roster.accounts if e.user == user_of(MACHINE, host.name)])


def _trusted(home: SiteHome, brokers: SiteBrokers, given: str | None) -> str:
    if home.roster.exists() and home.trusted.exists() and not given:
        return home.trusted.read_text()
    if not given and not (brokers.own_redis and brokers.own_rabbitmq):
        raise PoolError(f"{home.trusted} is missing. Name the brokers' authority with --authority.")
    certificates = read_certificates(Path(given)) if given else []
    if brokers.own:
        if not home.authority.exists():
            new_authority(datetime.now(UTC)).write(home.authority)
        certificates.append(TlsIdentity.read(home.authority).certificate)
    text = to_pem(list(dict.fromkeys(certificates)))
    if len(text) > MAX_AUTHORITY_CHARACTERS:
        raise PoolError(f"{given} is too large for a token. Keep only the brokers' own authority.")
    return text


def _taken_names(brokers: SiteBrokers, trusted: str) -> set[str]:
    """The accounts that existing services have. Asking also tests their URLs."""
    with authority_file(trusted) as authority:
        services = provisioners(brokers, authority)
        theirs = services.keys() - brokers.own
        return {name for kind in theirs for name in asyncio.run(services[kind].users())}


def _write_own_credentials(home: SiteHome, roster: Roster, host: HostRecord) -> None:
    users = {user_of(role, host.name) for role in (READER, *host.roles)}
    own = [each for each in roster.accounts if each.user in users]
    write_credentials(home, {each.user: roster.credentials(each, home) for each in own})
    for account in roster.retired:
        if account.user not in users:
            home.credentials(account.user).unlink(missing_ok=True)
