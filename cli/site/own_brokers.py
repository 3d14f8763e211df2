"""The brokers that a central manager runs itself, and their certificate."""

from datetime import UTC, datetime
from urllib.parse import urlsplit

from ...shared.brokers.urls import BrokerUrl
from ...shared.config.settings.master import BROKER_SOURCE
from ..pool.accounts import Account
from ..pool.home import ADMIN
from ..pool.hosting import LOOPBACK, BrokerServer, Hosting
from ..pool.programs import Programs, find_programs
from ..pool.rabbitmq_server import Administration, RabbitServer
from ..pool.redis_server import RedisServer
from .certificates import RENEW_WITHIN, Identity, new_server
from .home import BROKER_USER, CONDA_CACHE, Say, SiteHome, readable_by_all
from .records import Brokers, Host, Roster


def programs_for(home: SiteHome, brokers: Brokers, say: Say) -> Programs:
    """Looked up afresh each time, since an upgrade of their packages moves them."""
    source = home.load_config()[BROKER_SOURCE]
    with readable_by_all():
        return find_programs(source, brokers.redis_from_conda, say, CONDA_CACHE)


def servers_of(home: SiteHome, brokers: Brokers, say: Say) -> list[BrokerServer]:
    if not brokers.own:
        return []
    programs = programs_for(home, brokers, say)
    hosting = Hosting(BROKER_USER, home.identity)
    servers: list[BrokerServer] = []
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
        admin = Account(url.user, ADMIN, ADMIN, url.password)
        api = Administration(admin, urlsplit(brokers.rabbitmq_api[0]).port or 0)
        port = url.servers[0].port
        servers.append(RabbitServer(home.rabbitmq, programs.rabbitmq, hosting, port, api))
    return servers


def renew_certificate(home: SiteHome, force: bool = False) -> Identity:
    """The brokers' identity, made anew if it is missing or near its end."""
    now = datetime.now(UTC)
    if not force and home.identity.exists():
        identity = Identity.read(home.identity)
        if identity.certificate.not_valid_after_utc - now > RENEW_WITHIN:
            return identity
    identity = new_server(Identity.read(home.authority), [Host.read(home).name, LOOPBACK], now)
    identity.write(home.identity)
    return identity
