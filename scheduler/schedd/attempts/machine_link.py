"""Sends the schedd's orders and questions to machines, and calls jobs back from their backlogs.

A backlogged job is called back so that what is done to idle jobs holds for it too.
"""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import AsyncIterator, Callable
from functools import partial

from ....shared.errors import KunturError
from ....shared.protocol.client.jobs import PeekSource
from ....shared.protocol.codec import Message
from ....shared.protocol.orders import AdminOrder, ConfirmEnded, Peek
from ....shared.protocol.reports import OrderReply, PeekReply
from ..jobs import SUBMIT_HOST, Attempt, AttemptChange, AttemptState, Job
from ..lifecycle.events import JobChange
from ..queue.index import JobIndex
from ..storage.journal import QueueJournal

_ANSWER_SECONDS = 15


class MachineLink:
    """Tells a machine when an attempt's desired state changes, or its result is stored."""

    def __init__(self, send: Callable[[str, Message], None], journal: QueueJournal) -> None:
        self.send = send
        self._journal = journal
        self._confirmed: dict[str, list[int]] = {}  # by machine, until they are sent together
        # An answer meant for an earlier schedd must not pass for one of these.
        self._requests = itertools.count(secrets.randbits(48))
        self._questions: dict[tuple[str, int], asyncio.Future[OrderReply]] = {}

    def send_once_stored(self, machine: str, message: Message) -> None:
        self._journal.when_stored(partial(self.send, machine, message))

    def attempt_changed(self, change: AttemptChange) -> None:
        _, before, after = change
        if before is None or before.machine == SUBMIT_HOST:
            return
        if after is None:
            self._confirm(before)
        elif after.desired_state != before.desired_state:
            self.send(after.machine, after.order)

    def _confirm(self, attempt: Attempt) -> None:
        if not self._confirmed:
            asyncio.get_running_loop().call_soon(self._send_confirmations)
        self._confirmed.setdefault(attempt.machine, []).append(attempt.number)

    def _send_confirmations(self) -> None:
        confirmed, self._confirmed = self._confirmed, {}
        for machine, numbers in confirmed.items():
            self.send(machine, ConfirmEnded(numbers))

    async def peek(
        self, attempt: Attempt, source: PeekSource, name: str, offset: int | None, limit: int
    ) -> tuple[int, bytes]:
        question = Peek(self.new_request(), attempt.number, source, name, offset, limit)
        answer = await self.ask(attempt.machine, question)
        if answer.error or not isinstance(answer, PeekReply):
            raise KunturError(answer.error or f"{attempt.machine} sent no data.")
        return answer.offset, answer.data

    def new_request(self) -> int:
        return next(self._requests)

    async def ask(self, machine: str, question: Peek | AdminOrder) -> OrderReply:
        key = (machine, question.request)
        self._questions[key] = asyncio.get_running_loop().create_future()
        self.send(machine, question)
        try:
            return await asyncio.wait_for(self._questions[key], _ANSWER_SECONDS)
        except TimeoutError:
            raise KunturError(f"{machine} does not answer.") from None
        finally:
            del self._questions[key]

    def answered(self, machine: str, answer: OrderReply) -> None:
        waiting = self._questions.get((machine, answer.request))
        if waiting and not waiting.done():
            waiting.set_result(answer)


# A machine that takes longer is treated as for any match that it has not answered.
_RECALL_SECONDS = 3


class BacklogRecall:
    """Asks machines for backlogged jobs that are edited, acted on, or quarantined there."""

    def __init__(self, index: JobIndex, machines: MachineLink) -> None:
        self._on_machine = index.on_machine
        self._backlogged = index.backlogged
        self._machines = machines
        self._exclusions: list[Callable[[Job], bool]] = []
        self._progress = asyncio.Event()

    def may_take(self, job: Job) -> bool:
        return not any(is_chosen(job) for is_chosen in self._exclusions)

    def recall_from(self, machine: str, is_chosen: Callable[[Job], bool]) -> None:
        for number, job in self._on_machine.get(machine, {}).items():
            if job.attempt and number in self._backlogged and is_chosen(job):
                self._ask_for(job.attempt)

    @contextlib.asynccontextmanager
    async def without(self, is_chosen: Callable[[Job], bool]) -> AsyncIterator[None]:
        """Keep the chosen jobs out of backlogs. Within this, each is back or has begun."""
        self._exclusions.append(is_chosen)
        try:
            await self._recall([job for job in self._backlogged.values() if is_chosen(job)])
            yield
        finally:
            self._exclusions.remove(is_chosen)

    async def _recall(self, jobs: list[Job]) -> None:
        awaited = [job.attempt for job in jobs if job.attempt]
        for attempt in awaited:
            self._ask_for(attempt)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_RECALL_SECONDS):
                while awaited := [each for each in awaited if each.number in self._backlogged]:
                    self._progress.clear()
                    await self._progress.wait()

    def job_changed(self, _: list[Job], change: JobChange) -> None:
        """Recall an edited job, since the machine has it as it was before."""
        if change.is_edit and change.attempt and change.attempt.state is AttemptState.BACKLOGGED:
            self._ask_for(change.attempt)

    def attempt_changed(self, _: AttemptChange) -> None:
        self._progress.set()

    def _ask_for(self, attempt: Attempt) -> None:
        self._machines.send_once_stored(attempt.machine, attempt.order)
