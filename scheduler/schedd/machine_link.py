"""What the schedd says to machines."""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from functools import partial

from ...shared.client.requests import PeekSource
from ...shared.errors import KunturError
from ...shared.protocol.codec import Message
from ...shared.protocol.orders import Confirm, Peek
from ...shared.protocol.reports import Peeked
from .clerk import AttemptChange
from .job import SUBMIT_HOST, Attempt
from .storage.journal import Journal

_PEEK_SECONDS = 15


class MachineLink:
    def __init__(self, send: Callable[[str, Message], None], journal: Journal) -> None:
        self.send = send
        self._journal = journal
        # An answer meant for an earlier schedd must not pass for one of these.
        self._requests = itertools.count(secrets.randbits(48))
        self._peeks: dict[tuple[str, int], asyncio.Future[Peeked]] = {}

    def send_once_stored(self, machine: str, message: Message) -> None:
        self._journal.then(partial(self.send, machine, message))

    def attempt_changed(self, change: AttemptChange) -> None:
        _, before, after = change
        if before is None or before.machine == SUBMIT_HOST:
            return
        if after is None:
            self.send(before.machine, Confirm([before.number]))
        elif after.wish != before.wish:
            self.send(after.machine, after.order)

    async def peek(
        self, attempt: Attempt, source: PeekSource, name: str, offset: int | None, limit: int
    ) -> tuple[int, bytes]:
        request = next(self._requests)
        key = (attempt.machine, request)
        self._peeks[key] = asyncio.get_running_loop().create_future()
        self.send(attempt.machine, Peek(request, attempt.number, source, name, offset, limit))
        try:
            answer = await asyncio.wait_for(self._peeks[key], _PEEK_SECONDS)
        except TimeoutError:
            raise KunturError(f"{attempt.machine} does not answer.") from None
        finally:
            del self._peeks[key]
        if answer.error:
            raise KunturError(answer.error)
        return answer.offset, answer.data

    def peeked(self, machine: str, answer: Peeked) -> None:
        waiting = self._peeks.get((machine, answer.request))
        if waiting and not waiting.done():
            waiting.set_result(answer)
