"""Tokens with which many hosts join: what a host asks, and how the manager's master answers.

The token's account may publish on one channel, which it cannot hear, and read answers whose names
it knows. A host sends a secret of its own, from which its passwords follow, and which seals the
answer. So no other holder of the token learns them, and a repeated request gives the same accounts.
"""

import asyncio
import secrets
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

import msgspec
import structlog
from cryptography.fernet import Fernet
from msgspec.structs import replace
from redis.asyncio import Redis
from redis.exceptions import AuthenticationError

from ...shared.brokers.keys import SharedTokenKeys
from ...shared.brokers.redis_link import OUTAGES, connect_redis, listen
from ...shared.errors import KunturError
from ..brokers.rabbitmq import RabbitServer
from ..brokers.redis import RedisServer, redis_session
from ..home import PoolError, Say, SiteHome, file_errors_explained, write_private
from .brokers import authority_file
from .enrolment import Enrolment, JoinGrant, JoinToken
from .records import Roster

_MAX_REQUEST_CHARACTERS = 1000
_MAX_WAITING = 1000  # requests; hosts repeat those that are dropped
_ANSWER_SECONDS = 600
_UNHEARD_SECONDS = 30
_REPEAT_SECONDS = 5
_POLL_SECONDS = 0.2
_REST_SECONDS = 0.05
_EXPIRY_CHECK_SECONDS = 60

log = structlog.get_logger()


class EnrolRequest(msgspec.Struct, frozen=True):
    """What a host sends in order to join."""

    id: str  # names the answer
    name: str
    secret: str  # a key for Fernet


class EnrolAnswer(msgspec.Struct, frozen=True):
    """A sealed `JoinGrant`, or else why the host is refused."""

    sealed: str = ""
    refusal: str = ""


def enrol(home: SiteHome, token: JoinToken, name: str) -> JoinGrant:
    """Ask the manager for accounts. The secret is kept, so that a broken-off join can go on."""
    if not home.join_secret.exists():
        write_private(home.join_secret, Fernet.generate_key().decode())
    request = EnrolRequest(secrets.token_hex(16), name, home.join_secret.read_text())
    with authority_file(token.authority) as authority:
        try:
            answer = asyncio.run(_ask(token, authority, request))
        except PoolError as error:
            if isinstance(error.__cause__, AuthenticationError):
                fate = "has expired" if time.time() >= token.expires else "was withdrawn"
                raise PoolError(f"This token {fate}. Make another on the manager.") from None
            raise
    if answer.refusal:
        raise PoolError(answer.refusal)
    return replace(token, key=request.secret).unseal(answer.sealed)


async def _ask(token: JoinToken, authority: str, request: EnrolRequest) -> EnrolAnswer:
    keys, began = SharedTokenKeys(token.name), time.monotonic()
    repeat_at = heard = began
    async with redis_session(token.redis, authority) as redis:
        while not (text := await redis.get(keys.answer(request.id))):
            now = time.monotonic()
            if now > min(heard + _UNHEARD_SECONDS, began + _ANSWER_SECONDS):
                raise PoolError("The manager does not answer. Run `kuntur doctor` there.")
            if now >= repeat_at:
                repeat_at = now + _REPEAT_SECONDS
                if await redis.publish(keys.requests, msgspec.json.encode(request)):
                    heard = now
            await asyncio.sleep(_POLL_SECONDS)
    return msgspec.json.decode(text, type=EnrolAnswer)


class EnrolmentServer:
    """In the manager's master: enrols hosts one by one, and deletes the tokens that expire."""

    def __init__(
        self, home: SiteHome, servers: Sequence[RedisServer | RabbitServer], say: Say
    ) -> None:
        self._home = home
        self._servers = servers
        self._say = say
        self._redis: Redis = connect_redis(Roster.read(home).brokers.redis, str(home.trusted))
        self._waiting: dict[tuple[str, EnrolRequest], None] = {}  # with the token's id
        self._has_work = asyncio.Event()

    async def listen(self) -> None:
        async for message in listen(self._redis, SharedTokenKeys("*").requests):
            if message and len(message[1]) <= _MAX_REQUEST_CHARACTERS:
                with suppress(ValueError, msgspec.DecodeError):
                    request = msgspec.json.decode(message[1], type=EnrolRequest)
                    Fernet(request.secret)
                    if len(self._waiting) < _MAX_WAITING:
                        self._waiting[message[0].split(":")[1], request] = None
                        self._has_work.set()

    async def work(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_work.wait(), _EXPIRY_CHECK_SECONDS)
            if first := next(iter(self._waiting), None):
                try:
                    await self._answer(*first)
                finally:
                    del self._waiting[first]
                await asyncio.sleep(_REST_SECONDS)
            else:
                self._has_work.clear()
            await asyncio.to_thread(self._delete_expired)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _answer(self, token: str, request: EnrolRequest) -> None:
        try:
            answer = EnrolAnswer(await asyncio.to_thread(self._admit, token, request))
        except KunturError as error:
            answer = EnrolAnswer(refusal=str(error))
        log.info("join_asked", token=token, host=request.name, refusal=answer.refusal or None)
        with suppress(*OUTAGES):
            key = SharedTokenKeys(token).answer(request.id)
            await self._redis.set(key, msgspec.json.encode(answer), ex=_UNHEARD_SECONDS)

    def _admit(self, token: str, request: EnrolRequest) -> str:
        with file_errors_explained(), self._opened() as enrolment:
            grant = asyncio.run(enrolment.admit(token, request.name, request.secret))
        return Fernet(request.secret).encrypt(msgspec.json.encode(grant)).decode()

    def _delete_expired(self) -> None:
        if any(each.has_expired for each in Roster.read(self._home).tokens):
            with self._opened() as enrolment:
                asyncio.run(enrolment.delete_expired_tokens())

    def _opened(self) -> AbstractContextManager[Enrolment]:
        return Enrolment.opened(self._home, self._say, self._servers)
