"""The brokers that a central manager runs itself, and the renewal of their certificate."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from ...shared.brokers.credentials import BrokerUrl
from ...shared.config.settings.master import BROKER_SOURCE
from ..brokers.accounts import BrokerAccount
from ..brokers.certificates import TlsIdentity, new_server
from ..brokers.programs import LOOPBACK, BrokerPrograms, Hosting, find_programs
from ..brokers.rabbitmq import ManagementApi, RabbitServer
from ..brokers.redis import RedisServer
from ..home import (
    ADMIN,
    BROKER_USER,
    CONDA_CACHE,
    PoolError,
    Say,
    SiteHome,
    readable_by_all,
)
from ..master.control import live_status, restart_brokers
from .records import HostRecord, Roster, SiteBrokers

RENEW_WITHIN = timedelta(days=90)


@contextmanager
def authority_file(pem: str) -> Iterator[str]:
    """The path of a temporary file with these certificates, for clients that take only a path."""
    with tempfile.NamedTemporaryFile("w", suffix=".pem") as file:
        file.write(pem)
        file.flush()
        yield file.name


def programs_for(home: SiteHome, brokers: SiteBrokers, say: Say) -> BrokerPrograms:
    """Find the brokers' programs. They are not stored, since an upgrade moves them."""
    source = home.load_config()[BROKER_SOURCE]
    with readable_by_all():
        return find_programs(source, brokers.redis_from_conda, say, CONDA_CACHE)


def servers_of(home: SiteHome, brokers: SiteBrokers, say: Say) -> list[RedisServer | RabbitServer]:
    if not brokers.own:
        return []
    programs = programs_for(home, brokers, say)
    hosting = Hosting(BROKER_USER, home.identity)
    servers: list[RedisServer | RabbitServer] = []
    if brokers.own_redis:
        redis = RedisServer(
            home.redis,
            programs.redis.server,
            hosting,
            brokers.redis,
            str(home.trusted),
            lambda: Roster.read(home).accounts,
        )
        servers.append(redis)
    if brokers.own_rabbitmq:
        url = BrokerUrl.parse(brokers.rabbitmq)
        admin = BrokerAccount(url.user, ADMIN, ADMIN, url.password)
        api = ManagementApi(admin, urlsplit(brokers.rabbitmq_api[0]).port or 0)
        port = url.servers[0].port
        servers.append(RabbitServer(home.rabbitmq, programs.rabbitmq, hosting, port, api))
    return servers


def renew_certificate(home: SiteHome, force: bool = False) -> TlsIdentity:
    """The brokers' identity, made anew if it is missing or near its end."""
    now = datetime.now(UTC)
    if not force and home.identity.exists():
        identity = TlsIdentity.read(home.identity)
        if identity.certificate.not_valid_after_utc - now > RENEW_WITHIN:
            return identity
    identity = new_server(
        TlsIdentity.read(home.authority), [HostRecord.read(home).name, LOOPBACK], now
    )
    identity.write(home.identity)
    return identity


def renew_brokers(home: SiteHome, say: Say) -> datetime:
    """Give the brokers a new certificate, and restart them. Returns when it expires."""
    own = Roster.read(home).brokers.own
    if not own:
        raise PoolError("This pool's brokers are not its own. Renew their certificates there.")
    with home.changing(say):
        identity = renew_certificate(home, force=True)
        for kind in own:
            Hosting(BROKER_USER, home.identity).prepare(home.path / kind)
    if live_status(home):
        # Nobody can log in to a broker whose certificate has expired, and ask it to reload.
        say("Restarting the brokers. Jobs keep running.")
        restart_brokers(home, own)
    return identity.certificate.not_valid_after_utc
