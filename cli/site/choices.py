"""Which brokers a manager uses: its own, or services that are already there."""

from typing import NamedTuple
from urllib.parse import urlsplit

from ...shared.brokers.urls import BadUrlError, BrokerUrl, Server
from ..pool.accounts import VHOST, Account
from ..pool.home import PoolError
from ..pool.hosting import LOOPBACK
from .home import DEFAULT_PORT
from .records import Brokers

_API_PORT = 15671


class Asked(NamedTuple):
    """The options of `kuntur setup`. None stands for what was not chosen."""

    name: str | None = None
    uid_domain: str | None = None
    worker: bool | None = None
    port: int | None = None
    redis: str | None = None
    rabbitmq: str | None = None
    rabbitmq_api: tuple[str, ...] = ()
    authority: str | None = None


def first_brokers(asked: Asked, manager: str, admin: Account) -> Brokers:
    if bool(asked.redis or asked.rabbitmq) != bool(asked.authority):
        raise PoolError(
            "--authority goes with --redis or --rabbitmq: "
            "it names the certificate of whoever signed theirs."
        )
    port = asked.port or DEFAULT_PORT
    login = admin.user, admin.password
    own = Brokers(
        redis=str(BrokerUrl("rediss", *login, (Server(manager, port),), "", {})),
        rabbitmq=str(BrokerUrl("amqps", *login, (Server(manager, port + 1),), VHOST, {})),
        rabbitmq_api=[f"https://{LOOPBACK}:{port + 2}"],
        own_redis=not asked.redis,
        own_rabbitmq=not asked.rabbitmq,
    )
    return updated_brokers(own, asked._replace(port=None))


def updated_brokers(earlier: Brokers, asked: Asked) -> Brokers:
    """A service's URL may change, as for a new password. Whose service it is may not."""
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
            apis = [f"https://{Server(server.host, _API_PORT)}" for server in url.servers]
    apis = [_api_url(each) for each in asked.rabbitmq_api] or apis
    return Brokers(
        redis, rabbitmq, apis, earlier.own_redis, earlier.own_rabbitmq, earlier.redis_from_conda
    )


def _first_port(brokers: Brokers) -> int:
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
    try:
        url = urlsplit(text)
        is_local = url.hostname in ("localhost", LOOPBACK, "::1")
        fits = url.hostname and url.port != 0 and not url.username
        if fits and (url.scheme == "https" or (url.scheme == "http" and is_local)):
            return text
    except ValueError:
        pass
    raise PoolError(
        "--rabbitmq-api is https://HOST:PORT, or http://localhost:PORT. "
        "Its login is that of --rabbitmq."
    )
