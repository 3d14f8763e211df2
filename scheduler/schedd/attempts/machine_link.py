"""What the schedd says to machines."""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from functools import partial

from ...shared.client.requests import PeekSource
from ...shared.errors import KunturError
from ...shared.protocol.codec import Message
from ...shared.protocol.orders import Confirm, Directive, Peek
from ...shared.protocol.reports import Answer, Peeked
from .clerk import AttemptChange
from .job import SUBMIT_HOST, Attempt
from .storage.journal import Journal

_ANSWER_SECONDS = 15


class MachineLink:
    def __init__(self, send: Callable[[str, Message], None], journal: Journal) -> None:
        self.send = send
        self._journal = journal
        self._confirmed: dict[str, list[int]] = {}  # by machine, until they are sent together
        # An answer meant for an earlier schedd must not pass for one of these.
        self._requests = itertools.count(secrets.randbits(48))
        self._questions: dict[tuple[str, int], asyncio.Future[Answer]] = {}

    def send_once_stored(self, machine: str, message: Message) -> None:
        self._journal.then(partial(self.send, machine, message))

    def attempt_changed(self, change: AttemptChange) -> None:
        _, before, after = change
        if before is None or before.machine == SUBMIT_HOST:
            return
        if after is None:
            self._confirm(before)
        elif after.wish != before.wish:
            self.send(after.machine, after.order)

    def _confirm(self, attempt: Attempt) -> None:
        if not self._confirmed:
            asyncio.get_running_loop().call_soon(self._send_confirmations)
        self._confirmed.setdefault(attempt.machine, []).append(attempt.number)

    def _send_confirmations(self) -> None:
        confirmed, self._confirmed = self._confirmed, {}
        for machine, numbers in confirmed.items():
            self.send(machine, Confirm(numbers))

    async def peek(
        self, attempt: Attempt, source: PeekSource, name: str, offset: int | None, limit: int
    ) -> tuple[int, bytes]:
        question = Peek(self.new_request(), attempt.number, source, name, offset, limit)
        answer = await self.ask(attempt.machine, question)
        if answer.error or not isinstance(answer, Peeked):
            raise KunturError(answer.error or f"{attempt.machine} sent no data.")
        return answer.offset, answer.data

    def new_request(self) -> int:
        return next(self._requests)

    async def ask(self, machine: str, question: Peek | Directive) -> Answer:
        key = (machine, question.request)
        self._questions[key] = asyncio.get_running_loop().create_future()
        self.send(machine, question)
        try:
            return await asyncio.wait_for(self._questions[key], _ANSWER_SECONDS)
        except TimeoutError:
            raise KunturError(f"{machine} does not answer.") from None
        finally:
            del self._questions[key]

    def answered(self, machine: str, answer: Answer) -> None:
        waiting = self._questions.get((machine, answer.request))
        if waiting and not waiting.done():
            waiting.set_result(answer)
