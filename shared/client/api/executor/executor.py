"""`kuntur.Executor`, which submits calls as jobs, and the thread that settles their futures."""

import atexit
import concurrent.futures
import pickle
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import Any, ParamSpec, TypeVar

from ....config import Config
from ....config.exchange import PYTHON_VERSION
from ....eventlog.events import Event, EventType
from ....job.ids import JobId
from ....job.status import SUBMITTED_ON_HOLD_REASON, HoldCode
from ....submit import SubmitOptions, build
from ....submit.keys import PYTHON_ENVIRONMENT
from ... import NoPoolError, Schedd, Selection, client_config
from ...event_feed import ResumableFeed
from ..jobs import POLL_SECONDS, JobSet, fetch_unasked, find_unfinished
from ..submission import job_ids
from . import call_files

_REASON = "its future needs it no more"
_LEAVING_SECONDS = 3
_WITH_OUTPUTS = (EventType.JOB_TERMINATED, EventType.JOB_HELD)
_AWAITS_TURN = f"HoldReasonCode == {HoldCode.SUBMITTED_ON_HOLD:d}"


class JobFuture(Future[Any]):
    """The future of one job. It is pending until the job first starts, and running from then on."""

    def __init__(
        self, job: JobId, files: call_files.CallFiles, remove: Callable[[list[JobId]], None]
    ) -> None:
        super().__init__()
        self.job = job
        self.files = files
        self._remove = remove
        self._decision = threading.Lock()
        self._is_decided = False

    def cancel(self) -> bool:
        JobFuture.cancel_all([self])
        return self.cancelled()

    @staticmethod
    def cancel_all(calls: Sequence["JobFuture"]) -> None:
        """Cancel the pending ones among an executor's calls, with one request to the schedd."""
        cancelled = [call for call in calls if not call.done() and Future.cancel(call)]
        for call in cancelled:
            call.start()
        if cancelled:
            cancelled[0]._remove([call.job for call in cancelled])

    def start(self) -> bool:
        """End the time for cancelling, and say whether an outcome is still awaited."""
        with self._decision:
            if not self._is_decided:
                self._is_decided = True
                self.set_running_or_notify_cancel()
        return not self.done()

    def fail_held(self, reason: str) -> None:
        self.settle(None, self.files.failure(self.job, f"was held: {reason}"))

    def settle(self, value: object, error: BaseException | None) -> None:
        if not self.start():
            return
        if error is None:
            self.set_result(value)
        else:
            self.set_exception(error)


class JobMonitor:
    """Follows an executor's jobs in one thread, and settles their futures.

    The thread runs only while there are jobs, and keeps the program alive for that long.
    """

    def __init__(self, config: Config, max_workers: int | None) -> None:
        """With `max_workers`, jobs are submitted on hold, and released here in turn."""
        self._config = config
        self._max_workers = max_workers
        self._released: set[JobId] = set()
        self._lock = threading.Lock()
        self._calls: dict[JobId, JobFuture] = {}
        self._being_queued: set[JobId] = set()
        self._thread: threading.Thread | None = None  # the latest, which may be on its way out
        self._is_idle = threading.Event()  # no thread is following jobs
        self._is_idle.set()
        self._next_poll = 0.0

    def calls(self) -> list[JobFuture]:
        with self._lock:
            return list(self._calls.values())

    @contextmanager
    def expecting(self, calls: Sequence[JobFuture]) -> Iterator[None]:
        """Follow jobs while they are submitted, as their first events may come before that ends."""
        jobs = [call.job for call in calls]
        with self._lock:
            if self._is_idle.is_set():
                self._start(ResumableFeed(config=self._config))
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
        """Remove jobs. If the schedd is away, the next poll removes those of finished futures."""
        if jobs:
            with suppress(NoPoolError), Schedd(config=self._config) as schedd:
                schedd.act("remove", Selection(jobs), _REASON)
            self._next_poll = min(self._next_poll, time.monotonic() + 1)

    def _release_next(self) -> None:
        """Release jobs up to `max_workers`. If the schedd is away, the next poll tries again."""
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
        JobFuture.cancel_all(calls)
        self.remove([call.job for call in calls if not call.cancelled()])
        try:
            # Until a job has left, its stderr may yet arrive in the folder.
            self._is_idle.wait(_LEAVING_SECONDS)
        finally:
            for files in {call.files for call in calls}:
                files.discard()

    def _start(self, feed: ResumableFeed) -> None:
        self._next_poll = time.monotonic() + POLL_SECONDS
        thread = threading.Thread(target=self._run, args=[feed], name="kuntur-executor")
        thread.start()
        self._thread = thread
        self._is_idle.clear()
        # Reached only if the wait for the thread, as the program ends, is interrupted.
        atexit.register(self.abandon)

    def _run(self, feed: ResumableFeed) -> None:
        with closing(feed):
            while not self._stop_if_idle():
                try:
                    self._handle(feed.read())
                    if self._calls and time.monotonic() >= self._next_poll:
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

    def _fetch(self, jobs: Iterable[JobId]) -> None:
        """On a laptop, bring the files of those among the jobs that are this executor's."""
        if self._config.host and (own := [job for job in jobs if job in self._calls]):
            fetch_unasked(Selection(own))

    def _handle(self, events: list[Event]) -> None:
        self._fetch(JobId(e.cluster, e.proc) for e in events if e.type in _WITH_OUTPUTS)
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
                    call.fail_held(details.get("HoldReason", ""))
                case EventType.JOB_ABORTED:
                    problem = f"was removed: {details.get('Reason', '')}"
                    self._finish(call, None, call.files.failure(job, problem))
                case EventType.JOB_TERMINATED:
                    self._finish(call, *call.files.outcome(job, _ending(event)))
        self.remove(list(held))

    def _reconcile(self, feed: ResumableFeed) -> None:
        """Poll the queue, and deal with what no event has reported."""
        self._next_poll = time.monotonic() + POLL_SECONDS
        with self._lock:
            named = JobSet(frozenset(self._calls.keys() - self._being_queued))
        unfinished, held = feed.ask(lambda schedd: find_unfinished(schedd, named))
        self._handle(list(feed.catch_up()))
        self._fetch(named.jobs - unfinished)
        unwanted = []
        for call in self.calls():
            if held.get(call.job) == SUBMITTED_ON_HOLD_REASON:
                self._released.discard(call.job)
            elif call.job in held:
                call.fail_held(held[call.job])
            if call.job in named.jobs and call.job not in unfinished:
                self._finish(call, *call.files.outcome(call.job, "left the queue"))
            elif call.done():
                unwanted.append(call.job)
        if unwanted:
            feed.ask(lambda schedd: schedd.act("remove", Selection(unwanted), _REASON))

    def _finish(self, call: JobFuture, value: object, error: BaseException | None) -> None:
        call.files.forget(call.job.proc)
        call.settle(value, error)
        with self._lock:
            del self._calls[call.job]
            self._released.discard(call.job)


def _ending(event: Event) -> str:
    if event.details.get("TerminatedNormally"):
        return f"exited with code {event.details.get('ReturnValue')}"
    return f"was killed by signal {event.details.get('TerminatedBySignal')}"


P = ParamSpec("P")
T = TypeVar("T")
Arguments = tuple[tuple[object, ...], dict[str, object]]


class Executor(concurrent.futures.Executor):
    """Runs each call as a job. Other keywords are submit keys, such as `request_memory="2GB"`.

    At most `max_workers` jobs run at a time. Each calls `initializer(*initargs)` first.

    A function's exception is raised by its future, with the remote traceback as its cause. A job
    that is held, removed or killed, or whose result cannot be pickled, gives a `JobError`.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        **submit_keys: object,
    ) -> None:
        if max_workers is not None and max_workers < 1:
            raise ValueError("max_workers must be at least 1")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._keys = call_files.checked_keys(submit_keys) | (
            {"hold": "true"} if max_workers else {}
        )
        self._initializer, self._initargs = initializer, tuple(initargs)
        self._pickler = call_files.PiecePickler()
        self._shared = call_files.SharedPieces()
        call_files.own_sources()  # before their files can be edited
        self._config = client_config()
        self._has_environment = bool(self._keys.get(PYTHON_ENVIRONMENT.name))
        if self._has_environment:
            self._keys.setdefault("executable", "python")
        elif self._config.host and "executable" not in self._keys:
            self._keys["executable"] = call_files.python_of_host(self._config)
        self._monitor = JobMonitor(self._config, max_workers)
        self._lock = threading.Lock()
        self._is_shut_down = False

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        """Queue one job. Cancelling the future before the job starts removes the job."""
        return self._queue(fn, fn, [(args, kwargs)])[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Queue one cluster, with a job for every `chunksize` calls; results come in order."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        deadline = None if timeout is None else time.monotonic() + timeout
        rows = zip(*iterables, strict=False)
        chunks: list[Arguments] = [
            (c, {}) for c in iter(lambda: tuple(islice(rows, chunksize)), ())
        ]
        calls = self._queue(fn, lambda *chunk: [fn(*row) for row in chunk], chunks)
        return _in_order(deque(calls), deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` removes the jobs that have not started."""
        with self._lock:
            self._is_shut_down = True
        try:
            if cancel_futures:
                JobFuture.cancel_all(self._monitor.calls())
            if wait:
                self._monitor.join()
        except KeyboardInterrupt:
            self._monitor.abandon()
            raise

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        # Ctrl-C reaches the workers of a process pool, but would not reach jobs.
        if isinstance(exc_val, KeyboardInterrupt):
            self._monitor.abandon()
        self.shutdown()

    def _queue(
        self, fn: object, function: Callable[..., object], arguments: list[Arguments]
    ) -> list[JobFuture]:
        """Submit a job for each of `arguments`. It calls `function`: `fn`, or a wrapper of it."""
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not arguments:
                return []
            is_apart = self._config.host or self._has_environment
            folders = [] if is_apart else call_files.search_path()
            modules = folders, call_files.own_sources(fn, self._initializer)
            # Pickled together, the initializer and the function share their global variables.
            functions = self._initargs, self._initializer, function
            code = {
                "modules": [pickle.dumps(modules)],
                "function": list(call_files.PiecePickler().pieces(functions)),
            }
            files = call_files.CallFiles(self._shared, code, map(self._pickler.pieces, arguments))
            try:
                return self._queue_jobs(files)
            except BaseException:
                files.discard()
                raise

    def _queue_jobs(self, files: call_files.CallFiles) -> list[JobFuture]:
        notes: list[str] = []
        description = files.description(self._keys)
        # Pickled code loads only in the same version of Python.
        options = SubmitOptions(warn=notes.append, python_version=PYTHON_VERSION)
        with Schedd(config=self._config) as schedd:
            clusters = build(description, self._config, schedd.new_cluster, options)
            for note in notes:
                warnings.warn(note, stacklevel=4)
            calls = [JobFuture(job, files, self._monitor.remove) for job in job_ids(clusters)]
            with self._monitor.expecting(calls):
                schedd.submit(clusters)
        return calls


def _in_order(calls: deque[JobFuture], deadline: float | None) -> Iterator[Any]:
    try:
        while calls:
            yield from calls[0].result(None if deadline is None else deadline - time.monotonic())
            calls.popleft()
    finally:
        JobFuture.cancel_all(calls)
