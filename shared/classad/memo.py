"""Caches a function of a job and a slot, for the next pair with the same relevant attributes."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from .ad import ClassAd
from .analysis import PREDEFINED, functions_in, is_volatile

Result = TypeVar("Result")

_MAX_RESULTS = 256
_MAX_KEYS = 256
# One may evaluate text that is volatile, and the other asks the directory service.
_UNPREDICTABLE_FUNCTIONS = frozenset({"eval", "userhome"})


class _LookupRecorder(dict[str, str]):
    """Stands in for the texts of an empty ad, and records which names were sought in it."""

    def __init__(self) -> None:
        self.sought: set[str] = set()

    def get(self, key: str, default: Any = None, /) -> Any:
        self.sought.add(key)
        return default


class Memo(Generic[Result]):
    """A cached function of a job and a slot.

    Two pairs share a result if they have the same texts under every name that the function has
    sought. The function must only look attributes up by name, and keep neither ad. Its results are
    shared, so nobody may change them.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._keys: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
        self._results: dict[Hashable, tuple[Result, ...]] = {}  # one, or none if it may vary
        self._seen_once: set[int] = set()

    def __call__(self, job: ClassAd, slot: ClassAd, *further: Hashable) -> Result:
        key = self._cache_key(job, slot, further)
        if known := self._results.get(key):
            return known[0]
        if known is not None:
            return self._function(job, slot, *further)
        # Learning costs more than a call, and is wasted on a pair whose like never comes again.
        if self._results and (seen := hash(key)) not in self._seen_once:
            if len(self._seen_once) >= _MAX_RESULTS:
                self._seen_once.clear()
            self._seen_once.add(seen)
            return self._function(job, slot, *further)
        return self._learn(job, slot, further)

    def _cache_key(self, job: ClassAd, slot: ClassAd, further: Hashable) -> Hashable:
        return job.texts_under(self._keys[0]), slot.texts_under(self._keys[1]), further

    def _learn(self, job: ClassAd, slot: ClassAd, further: tuple[Hashable, ...]) -> Result:
        of_job, of_slot = _LookupRecorder(), _LookupRecorder()
        result = self._function(_recorded(job, of_job), _recorded(slot, of_slot), *further)
        sought = of_job.sought, of_slot.sought
        if len(self._results) >= _MAX_RESULTS or sum(map(len, self._keys)) > _MAX_KEYS:
            self._keys, self._results = ((), ()), {}
        if not (sought[0].issubset(self._keys[0]) and sought[1].issubset(self._keys[1])):
            self._keys = (*sought[0].union(self._keys[0]),), (*sought[1].union(self._keys[1]),)
            self._results = {}
        is_repeatable = _is_repeatable(job, sought[0]) and _is_repeatable(slot, sought[1])
        self._results[self._cache_key(job, slot, further)] = (result,) if is_repeatable else ()
        return result


def with_inputs(
    function: Callable[[ClassAd], Result], ad: ClassAd
) -> tuple[Result, frozenset[str] | None]:
    """Call a function as for `Memo`. Return its result, and the lower-case names that decide it.

    There are no such names if it may have read the clock, or drawn a number.
    """
    recorder = _LookupRecorder()
    result = function(_recorded(ad, recorder))
    return result, frozenset(recorder.sought) if _is_repeatable(ad, recorder.sought) else None


def _recorded(ad: ClassAd, recorder: _LookupRecorder) -> ClassAd:
    """An empty ad with `ad` as its parent, so that every look-up passes the recorder."""
    front = ClassAd(parent=ad)
    front._texts = recorder
    return front


def _is_repeatable(ad: ClassAd, keys: set[str]) -> bool:
    """Whether these attributes' values follow from texts alone, not the clock or a whole ad."""
    return PREDEFINED.isdisjoint(keys) and not any(
        is_volatile(text) or _UNPREDICTABLE_FUNCTIONS & functions_in(text)
        for text in filter(None, map(ad.find, keys))
    )
