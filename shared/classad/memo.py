"""Remembering what a function makes of a job and a slot, for the next pair that is like them."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, Generic, TypeVar

from . import tree
from .ad import ClassAd
from .expr import load
from .scope import PREDEFINED

Result = TypeVar("Result")

_MAX_RESULTS = 256
_MAX_KEYS = 256
# Any other function may read the clock, draw a number, or evaluate text that does.
_STEADY_FUNCTIONS = frozenset(
    {
        *("ifthenelse", "isundefined", "iserror", "isstring", "isinteger", "isreal", "isboolean"),
        *("int", "real", "string", "ceiling", "floor", "round", "quantize", "min", "max", "pow"),
        *("strcat", "substr", "size", "split", "tolower", "toupper", "strcmp", "stricmp"),
        *("member", "stringlistmember", "stringlistimember", "regexp"),
    }
)


class _Asked(dict[str, str]):
    """The texts of an ad that has none of its own, and notes which were sought."""

    def __init__(self) -> None:
        self.sought: set[str] = set()

    def get(self, key: str, default: Any = None, /) -> Any:
        self.sought.add(key)
        return default


class Memo(Generic[Result]):
    """Pairs are alike if they have the same texts under every name that the function has sought.

    The function must only look attributes up by name, and keep neither ad. Its results are
    shared, so nobody may change them.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._keys: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
        self._results: dict[Hashable, tuple[Result] | None] = {}  # None: it may vary

    def __call__(self, job: ClassAd, slot: ClassAd, *further: Hashable) -> Result:
        try:
            known = self._results[self._likeness(job, slot, further)]
        except KeyError:
            pass
        else:
            return known[0] if known else self._function(job, slot, *further)
        return self._learn(job, slot, further)

    def _likeness(self, job: ClassAd, slot: ClassAd, further: Hashable) -> Hashable:
        return job.texts_under(self._keys[0]), slot.texts_under(self._keys[1]), further

    def _learn(self, job: ClassAd, slot: ClassAd, further: tuple[Hashable, ...]) -> Result:
        of_job, of_slot = _Asked(), _Asked()
        result = self._function(_before(job, of_job), _before(slot, of_slot), *further)
        sought = of_job.sought, of_slot.sought
        if len(self._results) >= _MAX_RESULTS or sum(map(len, self._keys)) > _MAX_KEYS:
            self._keys, self._results = ((), ()), {}
        if not (sought[0].issubset(self._keys[0]) and sought[1].issubset(self._keys[1])):
            self._keys = (*sought[0].union(self._keys[0]),), (*sought[1].union(self._keys[1]),)
            self._results = {}
        is_steady = _is_steady(job, sought[0]) and _is_steady(slot, sought[1])
        self._results[self._likeness(job, slot, further)] = (result,) if is_steady else None
        return result


def _before(ad: ClassAd, asked: _Asked) -> ClassAd:
    front = ClassAd(parent=ad)
    front._texts = asked
    return front


def _is_steady(ad: ClassAd, keys: set[str]) -> bool:
    """A predefined name stands for the clock, or for a whole ad."""
    return PREDEFINED.isdisjoint(keys) and all(map(_calls_steady, filter(None, map(ad.find, keys))))


@lru_cache(maxsize=256)
def _calls_steady(text: str) -> bool:
    pending = [load(text).tree]
    for node in pending:
        if isinstance(node, tree.Call) and node.name.lower() not in _STEADY_FUNCTIONS:
            return False
        pending += tree.children(node)
    return True
