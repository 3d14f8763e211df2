"""Notices that wait to be sent, and when they go alone or in a digest."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from .notices import Notice

LISTED_NOTICES = 20  # of one cluster; the rest are only counted

_HOUR = 3600
_LONGEST_RETRY_SECONDS = 300


class Pace(NamedTuple):
    digest_from: int  # jobs in a cluster
    digest_seconds: int
    mails_per_hour: int


class Bundle(msgspec.Struct):
    """One cluster's unsent notices for one recipient. Its size is bounded."""

    owner: str
    recipient: str
    cluster: int
    cluster_size: int
    since: float
    counts: dict[str, int]
    notices: list[Notice]

    @property
    def key(self) -> str:
        return f"{self.cluster} {self.since} {self.recipient}"

    def add(self, notice: Notice) -> None:
        self.counts[notice.outcome] = self.counts.get(notice.outcome, 0) + 1
        self.notices.append(notice)
        if len(self.notices) > LISTED_NOTICES:
            calm = (n for n in reversed(range(len(self.notices))) if not self.notices[n].is_trouble)
            del self.notices[next(calm, -1)]

    def remove_first(self) -> None:
        self.counts = dict(Counter(self.counts) - Counter([self.notices.pop(0).outcome]))


class Letter(NamedTuple):
    """The first notice of one bundle, or a digest of whole bundles."""

    bundles: list[Bundle]
    is_digest: bool


class _Setback(NamedTuple):
    """After mail to a recipient has failed."""

    until: float = 0
    seconds: int = 1


class Outbox:
    def __init__(self) -> None:
        self.bundles: dict[str, Bundle] = {}
        self._open: dict[tuple[int, str], Bundle] = {}  # those that may still grow
        self._sent: defaultdict[str, deque[float]] = defaultdict(deque)  # times, by owner
        self._setbacks: dict[str, _Setback] = {}  # by recipient

    def add(
        self, notice: Notice, owner: str, recipient: str, cluster: int, size: int, now: float
    ) -> Bundle:
        bundle = self._open.get((cluster, recipient))
        if bundle is None:
            bundle = self._open[cluster, recipient] = Bundle(
                owner, recipient, cluster, size, now, {}, []
            )
            self.bundles[bundle.key] = bundle
        bundle.add(notice)
        return bundle

    def next_letter(self, pace: Pace, is_over: Callable[[int], bool], now: float) -> Letter | None:
        """Its bundles grow no more, so that `sent` accounts for exactly what the letter told."""
        letter = next(self._due(pace, is_over, now), None)
        for bundle in letter.bundles if letter else ():
            if self._open.get((bundle.cluster, bundle.recipient)) is bundle:
                del self._open[bundle.cluster, bundle.recipient]
        return letter

    def is_last(self, letter: Letter) -> bool:
        """Whether it leaves its recipient nothing unsent about its first bundle's cluster."""
        first = letter.bundles[0]
        about = first.cluster, first.recipient
        unsent = [each for each in self.bundles.values() if (each.cluster, each.recipient) == about]
        return unsent == letter.bundles and (letter.is_digest or len(first.notices) == 1)

    def failed(self, letter: Letter, now: float) -> None:
        """Only this recipient's mail is put off: the fault may lie with the address."""
        recipient = letter.bundles[0].recipient
        seconds = min(2 * self._setback(recipient).seconds, _LONGEST_RETRY_SECONDS)
        self._setbacks[recipient] = _Setback(now + seconds, seconds)

    def sent(self, letter: Letter, now: float) -> None:
        self._setbacks.pop(letter.bundles[0].recipient, None)
        self._sent[letter.bundles[0].owner].append(now)
        for bundle in letter.bundles:
            if not letter.is_digest:
                bundle.remove_first()
            if letter.is_digest or not bundle.notices:
                del self.bundles[bundle.key]

    def _setback(self, recipient: str) -> _Setback:
        return self._setbacks.get(recipient, _Setback())

    def _due(self, pace: Pace, is_over: Callable[[int], bool], now: float) -> Iterator[Letter]:
        waiting: defaultdict[tuple[str, str], list[Bundle]] = defaultdict(list)
        for bundle in self.bundles.values():
            waiting[bundle.owner, bundle.recipient].append(bundle)
        for owner, recipient in sorted(waiting, key=lambda pair: self._setback(pair[1])):
            if now < self._setback(recipient).until:
                return
            bundles, recent = waiting[owner, recipient], self._sent[owner]
            while recent and now - recent[0] >= _HOUR:
                recent.popleft()
            may_hurry = len(recent) < pace.mails_per_hour
            for bundle in bundles if may_hurry else ():
                is_all_listed = sum(bundle.counts.values()) == len(bundle.notices)
                if bundle.cluster_size < pace.digest_from and is_all_listed:
                    yield Letter([bundle], is_digest=False)
                elif is_over(bundle.cluster):
                    yield Letter(
                        [b for b in bundles if b.cluster == bundle.cluster], is_digest=True
                    )
            if now - min(bundle.since for bundle in bundles) >= pace.digest_seconds:
                yield Letter(bundles, is_digest=True)
