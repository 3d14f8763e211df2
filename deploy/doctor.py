"""Checks of the brokers: each account's login, the certificates, and what a manager must do."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Iterator
from datetime import UTC, datetime

import pika
from cryptography import x509
from pika.adapters.asyncio_connection import AsyncioConnection
from redis.exceptions import AuthenticationError

from ....shared.brokers.amqp_link import amqp_parameters
from ....shared.brokers.credentials import Credentials
from ....shared.brokers.keys import MachineKeys, ScheddKeys
from ....shared.brokers.urls import BrokerUrl, Server, tls_context
from ....shared.config import Config
from ...pool.accounts import MACHINE, SUBMIT, is_guest, uses_rabbitmq
from ...pool.home import ADMIN, Home, PoolError
from ...pool.status import read_status
from ..certificates import RENEW_WITHIN, read_certificates
from ..enrolment import provisioners
from ..home import SiteHome
from ..provision.redis import redis_session
from ..records import Roster
from .findings import Finding, Level

_PATIENCE_SECONDS = 10
_DURABLE = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
_RENEW = "Run on the manager: kuntur renew. An existing service's is renewed by its owner."


def logins(home: Home, config: Config) -> Iterator[Finding]:
    status = read_status(home)
    if not isinstance(home, SiteHome) and not (status and status.master.is_alive):
        return  # its ports may be someone else's by now
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    for user, credentials in _all_credentials(home).items():
        problems = asyncio.run(_login_problems(credentials))
        for text, is_refusal in problems:
            yield Finding(Level.FAIL, f"account {user}", text, _login_fix(home, text, is_refusal))
        if not problems:
            brokers = "Redis and RabbitMQ" if credentials.amqp else "Redis"
            yield Finding(Level.OK, f"account {user}", f"logs in to {brokers}")


def _all_credentials(home: Home) -> dict[str, Credentials]:
    files = sorted(home.credentials(ADMIN).parent.glob("*.json"))
    return {file.stem: Credentials.read(file) for file in files}


async def _login_problems(credentials: Credentials) -> list[tuple[str, bool]]:
    """Each with whether the broker answered, and refused the account."""
    problems = []
    try:
        async with redis_session(credentials.collector, credentials.authority) as redis:
            await redis.ping()
    except PoolError as error:
        problems.append((str(error), isinstance(error.__cause__, AuthenticationError)))
    for node in (
        amqp_parameters(credentials.amqp, credentials.authority) if credentials.amqp else ()
    ):
        if failure := await _amqp_failure(node):
            problems.append(
                (f"RabbitMQ at {node.host}:{node.port}: {failure}", "REFUSED" in failure)
            )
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


def certificates(home: Home, config: Config) -> Iterator[Finding]:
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
            yield Finding(Level.FAIL, "certificates", f"{server}: {error.verify_message}", fix)
        except OSError:
            continue  # the logins have reported it
        else:
            yield judge_expiry(f"that of {server}", expires, now, _RENEW)


def judge_expiry(whose: str, expires: datetime, now: datetime, fix: str) -> Finding:
    if expires <= now:
        return Finding(Level.FAIL, "certificates", f"{whose} expired on {expires:%Y-%m-%d}", fix)
    text = f"{whose} is valid until {expires:%Y-%m-%d}"
    if expires - now < RENEW_WITHIN:
        return Finding(Level.WARN, "certificates", text, fix)
    return Finding(Level.OK, "certificates", text)


def _served_certificate(server: Server, authority: str) -> x509.Certificate:
    with (
        socket.create_connection(server, _PATIENCE_SECONDS) as plain,
        tls_context(authority).wrap_socket(plain, server_hostname=server.host) as secure,
    ):
        return x509.load_der_x509_certificate(secure.getpeercert(binary_form=True) or b"")


def administration(home: Home, config: Config) -> Iterator[Finding]:
    assert isinstance(home, SiteHome)
    if home.roster.exists():
        try:
            yield from asyncio.run(_administer(Roster.read(home), str(home.trusted)))
        except PoolError as error:
            fix = "Start that broker. If its login has changed, give `kuntur setup` the new URL."
            yield Finding(Level.FAIL, "manager", f"cannot administer {error}", fix)


async def _administer(roster: Roster, authority: str) -> list[Finding]:
    findings = []
    for kind, broker in provisioners(roster.brokers, authority).items():
        users = await broker.users()
        wanted = {e.user for e in roster.accounts if kind == "redis" or uses_rabbitmq(e)}
        stale = ({each.user for each in roster.retired} - wanted) & users
        for names, how in ((wanted - users, "lacks"), (stale, "still has")):
            if names:
                text = f"{kind} {how} the accounts {', '.join(sorted(names))}"
                findings.append(Finding(Level.FAIL, "manager", text, "Run: kuntur setup"))
    findings += await _survey_redis(roster, authority)
    return findings or [Finding(Level.OK, "manager", "every enrolled host is advertising")]


async def _survey_redis(roster: Roster, authority: str) -> list[Finding]:
    findings = []
    async with redis_session(roster.brokers.redis, authority) as redis:
        for name, wanted in _DURABLE.items():
            if (value := (await redis.config_get(name))[name]) != wanted:
                text = f"Redis has `{name} {value}`, so it can lose jobs"
                findings.append(Finding(Level.WARN, "manager", text, f"Set `{name} {wanted}`."))
        for account in roster.accounts:
            name = account.name
            key = {MACHINE: MachineKeys(name).heartbeat, SUBMIT: ScheddKeys(name).ad}.get(
                account.role
            )
            if key and not is_guest(account) and not await redis.exists(key):
                fix = f"Run `kuntur doctor` there. If it is gone for good: kuntur revoke {name}"
                findings.append(Finding(Level.WARN, "manager", f"{account.user} is silent", fix))
    return findings
