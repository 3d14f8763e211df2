"""The executor's public face."""

import concurrent.futures
import pickle
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from ....shared.client import Schedd
from ....shared.config import load_config
from ....shared.submit import Options, build
from ..submitting import job_ids
from .call import Call
from .follower import Follower
from .modules import own_sources, search_path
from .parcel import Parcel, checked_keys
from .pickles import PiecePickler, SharedPieces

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
        self._keys = checked_keys(submit_keys) | ({"hold": "true"} if max_workers else {})
        self._initializer, self._initargs = initializer, tuple(initargs)
        self._pickler = PiecePickler()
        self._shared = SharedPieces()
        own_sources()  # before their files can be edited
        self._config = load_config()
        self._follower = Follower(self._config, max_workers)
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
                Call.cancel_all(self._follower.calls())
            if wait:
                self._follower.join()
        except KeyboardInterrupt:
            self._follower.abandon()
            raise

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        # Ctrl-C reaches the workers of a process pool, but would not reach jobs.
        if isinstance(exc_val, KeyboardInterrupt):
            self._follower.abandon()
        self.shutdown()

    def _queue(
        self, fn: object, function: Callable[..., object], arguments: list[Arguments]
    ) -> list[Call]:
        """`function` is what each job calls: the user's `fn`, or a wrapper of it."""
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not arguments:
                return []
            modules = search_path(), own_sources(fn, self._initializer)
            # Pickled together, the initializer and the function share their global variables.
            functions = self._initargs, self._initializer, function
            code = {
                "modules": [pickle.dumps(modules)],
                "function": list(PiecePickler().pieces(functions)),
            }
            parcel = Parcel(self._shared, code, map(self._pickler.pieces, arguments))
            try:
                return self._queue_parcel(parcel)
            except BaseException:
                parcel.discard()
                raise

    def _queue_parcel(self, parcel: Parcel) -> list[Call]:
        notes: list[str] = []
        description, options = parcel.description(self._keys), Options(warn=notes.append)
        with Schedd(config=self._config) as schedd:
            clusters = build(description, self._config, schedd.new_cluster, options)
            for note in notes:
                warnings.warn(note, stacklevel=4)
            calls = [Call(job, parcel, self._follower.remove) for job in job_ids(clusters)]
            with self._follower.expecting(calls):
                schedd.submit(clusters)
        return calls


def _in_order(calls: deque[Call], deadline: float | None) -> Iterator[Any]:
    try:
        while calls:
            yield from calls[0].result(None if deadline is None else deadline - time.monotonic())
            calls.popleft()
    finally:
        Call.cancel_all(calls)
