"""A schedd's line to the other schedds of one pool."""

from collections.abc import Iterable
from typing import NamedTuple

from redis.asyncio import Redis

from ....shared.brokers import addresses, keys
from ....shared.brokers.amqp_link import Inbox, Link
from ....shared.brokers.credentials import Credentials
from ....shared.classad import ClassAd
from ....shared.collector.schedds import read_schedd_ads
from ....shared.protocol.codec import Message
from ....shared.protocol.remote import Piece, Question
from .answering import Answer, Answerer
from .asking import Asker, RemoteError


class Remote(NamedTuple):
    name: str
    asker: Asker


class Relay:
    """It has a queue and a connection of its own, so that no offer waits behind an answer."""

    def __init__(self, credentials: Credentials, collector: Redis, answer: Answer) -> None:
        """`credentials` and `collector` are those of the pool whose schedds it reaches."""
        inbox = Inbox(addresses.queries(credentials.name), Question | Piece, self._receive)
        self.link = Link(credentials, inbox)
        self._collector = collector
        self._asker = Asker(self._send)
        self._answerer = Answerer(self._send, answer)

    async def find(self, typed: str) -> Remote:
        name = resolve(typed, map(str, await self._collector.smembers(keys.SCHEDDS)))
        if not await self._collector.exists(keys.ScheddKeys(name).ad):
            raise RemoteError(f"Can't find address for schedd {name}: it is not running.")
        return Remote(name, self._asker)

    async def find_only(self) -> Remote:
        """For one who names a pool, and none of its schedds."""
        ads = await read_schedd_ads(self._collector)
        names = [ClassAd(ad).string("Name") for ad in ads]
        if len(names) != 1:
            found = f"the schedds {', '.join(names)}: add -name" if names else "no schedd running"
            raise RemoteError(f"Can't find address for a schedd. That pool has {found}.")
        return await self.find(names[0])

    def _send(self, schedd: str, message: Message) -> None:
        self.link.send(addresses.queries(schedd), message)

    def _receive(self, sender: str, batch: list[Question | Piece]) -> None:
        if (schedd := addresses.schedd_of(sender)) is None:
            return
        for message in batch:
            if isinstance(message, Piece):
                self._asker.receive(schedd, message)
            else:
                self._answerer.receive(schedd, message)


def resolve(typed: str, names: Iterable[str]) -> str:
    """A schedd goes by its whole name, or by the part before the first dot, in any case."""
    known, wanted = sorted(names), typed.lower()
    found = [name for name in known if name.lower() == wanted] or [
        name for name in known if name.partition(".")[0].lower() == wanted
    ]
    if len(found) == 1:
        return found[0]
    hint = f"It could be {' or '.join(found)}" if found else f"This pool has {', '.join(known)}"
    raise RemoteError(f"Can't find address for schedd {typed}. {hint}.")
