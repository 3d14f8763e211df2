"""The one thread that follows an executor's jobs, and settles their futures."""

import atexit
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice

from ....shared.client import NoPoolError, Schedd, Selection
from ....shared.config import Config
from ....shared.eventlog.events import Event, EventType
from ....shared.job.hold_codes import SUBMITTED_ON_HOLD_REASON, HoldCode
from ....shared.job.ids import JobId
from ..feed import Feed
from ..naming import Named
from ..survey import SURVEY_SECONDS, survey
from .call import Call

_REASON = "its future needs it no more"
_LEAVING_SECONDS = 3
_AWAITS_TURN = f"HoldReasonCode == {HoldCode.SUBMITTED_ON_HOLD:d}"


class Follower:
    """The thread runs only while there are jobs, and keeps the program alive for that long."""

    def __init__(self, config: Config, max_workers: int | None) -> None:
        """With `max_workers`, jobs are submitted on hold, and released here in turn."""
        self._config = config
        self._max_workers = max_workers
        self._released: set[JobId] = set()
        self._lock = threading.Lock()
        self._calls: dict[JobId, Call] = {}
        self._being_queued: set[JobId] = set()
        self._thread: threading.Thread | None = None  # the latest, which may be on its way out
        self._is_idle = threading.Event()  # no thread is following jobs
        self._is_idle.set()
        self._next_survey = 0.0

    def calls(self) -> list[Call]:
        with self._lock:
            return list(self._calls.values())

    @contextmanager
    def expecting(self, calls: Sequence[Call]) -> Iterator[None]:
        """Surrounds a submission, whose first events may come before it has returned."""
        jobs = [call.job for call in calls]
        with self._lock:
            if self._is_idle.is_set():
                self._start(Feed(config=self._config))
            self._calls.update(zip(jobs, calls, strict=True))
            self._being_queued.update(jobs)
        try:
            yield
        except BaseException:
            self.remove(jobs)
            raise
        finally:
            with self._lock:
                self._being_queued.difference_update(jobs)
        self._release_next()

    def remove(self, jobs: list[JobId]) -> None:
        """Should the schedd be away, the next survey removes the jobs of finished futures."""
        if jobs:
            with suppress(NoPoolError), Schedd(config=self._config) as schedd:
                schedd.act("remove", Selection(jobs), _REASON)
            self._next_survey = min(self._next_survey, time.monotonic() + 1)

    def _release_next(self) -> None:
        """Should the schedd be away, the next survey finds the jobs still held."""
        with self._lock:
            first = islice(self._calls, self._max_workers or 0)
            due = [j for j in first if j not in self._released and j not in self._being_queued]
            self._released.update(due)
        if due:
            with suppress(NoPoolError), Schedd(config=self._config) as schedd:
                schedd.act("release", Selection(due, constraint=_AWAITS_TURN), "its turn has come")

    def join(self) -> None:
        thread = self._thread
        if thread and thread is not threading.current_thread():
            thread.join()

    def abandon(self) -> None:
        """Remove every job, running or not, and its files."""
        calls = self.calls()
        Call.cancel_all(calls)
        self.remove([call.job for call in calls if not call.cancelled()])
        try:
            # Until a job has left, its stderr may yet arrive in the folder.
            self._is_idle.wait(_LEAVING_SECONDS)
        finally:
            for parcel in {call.parcel for call in calls}:
                parcel.discard()

    def _start(self, feed: Feed) -> None:
        self._next_survey = time.monotonic() + SURVEY_SECONDS
        thread = threading.Thread(target=self._run, args=[feed], name="kuntur-executor")
        thread.start()
        self._thread = thread
        self._is_idle.clear()
        # Reached only if the wait for the thread, as the program ends, is interrupted.
        atexit.register(self.abandon)

    def _run(self, feed: Feed) -> None:
        with closing(feed):
            while not self._stop_if_idle():
                try:
                    self._handle(feed.read())
                    if self._calls and time.monotonic() >= self._next_survey:
                        self._reconcile(feed)
                    self._release_next()
                except Exception as error:  # nobody would ever hear of these jobs again
                    calls = self.calls()
                    self.remove([call.job for call in calls])
                    for call in calls:
                        self._finish(call, None, error)

    def _stop_if_idle(self) -> bool:
        with self._lock:
            if not self._calls:
                self._is_idle.set()
                atexit.unregister(self.abandon)
            return not self._calls

    def _handle(self, events: Iterable[Event]) -> None:
        held = {}
        for event in events:
            job, details = JobId(event.cluster, event.proc), event.details
            with self._lock:
                call = self._calls.get(job)
            if call is None:
                continue
            match event.type:
                case EventType.EXECUTE:
                    call.start()
                case EventType.JOB_HELD:
                    held[job] = call
                    self._fail_held(call, details.get("HoldReason", ""))
                case EventType.JOB_ABORTED:
                    problem = f"was removed: {details.get('Reason', '')}"
                    self._finish(call, None, call.parcel.failure(job, problem))
                case EventType.JOB_TERMINATED:
                    self._finish(call, *call.parcel.outcome(job, _ending(event)))
        self.remove(list(held))

    def _reconcile(self, feed: Feed) -> None:
        """Deal with what no event has told."""
        self._next_survey = time.monotonic() + SURVEY_SECONDS
        with self._lock:
            named = Named(frozenset(self._calls.keys() - self._being_queued))
        unfinished, held = feed.ask(lambda schedd: survey(schedd, named))
        self._handle(feed.catch_up())
        unwanted = []
        for call in self.calls():
            if held.get(call.job) == SUBMITTED_ON_HOLD_REASON:
                self._released.discard(call.job)
            elif call.job in held:
                self._fail_held(call, held[call.job])
            if call.job in named.jobs and call.job not in unfinished:
                self._finish(call, *call.parcel.outcome(call.job, "left the queue"))
            elif call.done():
                unwanted.append(call.job)
        if unwanted:
            feed.ask(lambda schedd: schedd.act("remove", Selection(unwanted), _REASON))

    def _fail_held(self, call: Call, reason: str) -> None:
        call.settle(None, call.parcel.failure(call.job, f"was held: {reason}"))

    def _finish(self, call: Call, value: object, error: BaseException | None) -> None:
        call.parcel.forget(call.job.proc)
        call.settle(value, error)
        with self._lock:
            del self._calls[call.job]
            self._released.discard(call.job)


def _ending(event: Event) -> str:
    if event.details.get("TerminatedNormally"):
        return f"exited with code {event.details.get('ReturnValue')}"
    return f"was killed by signal {event.details.get('TerminatedBySignal')}"
