"""What a script prints: `Name = expression` lines, in ads that a line with a dash ends."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...shared.classad import Attributes, ClassAd, ClassAdSyntaxError
from ...shared.classad.formats import read_old
from ...shared.errors import KunturError

MAX_AD_BYTES = 2**16
_END = re.compile(r"-+\s*(?P<tag>[^\s:]*(?!\S))?.*")


class TooMuchOutputError(KunturError):
    pass


class Printed(NamedTuple):
    tag: str  # an ad replaces the script's earlier one with the same tag
    slot: int  # the one that it describes, if it has a SlotID; or else 0
    attributes: Attributes


class OutputReader:
    def __init__(self, prefix: str, may_set: Callable[[str], bool]) -> None:
        self.complaint = ""  # about the first line that was of no use
        self._prefix = prefix
        self._may_set = may_set
        self._rest = b""
        self._size = 0
        self._slot = 0
        self._attributes: Attributes = {}

    def feed(self, data: bytes) -> Iterator[Printed]:
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            self._size += len(line) + 1
            text = line.decode("utf-8-sig", errors="replace").strip()
            if end := _END.fullmatch(text):
                yield self._take(end["tag"] or "")
            else:
                self._read(text)
        if self._size + len(self._rest) > MAX_AD_BYTES:
            raise TooMuchOutputError(f"it printed an ad of over {MAX_AD_BYTES // 1024} KiB")

    def finish(self) -> Iterator[Printed]:
        """A script that printed nothing of use leaves its earlier ad in force."""
        yield from self.feed(b"\n")
        if self._attributes:
            yield self._take("")

    def _read(self, line: str) -> None:
        try:
            ads = read_old(line, "its output")
        except ClassAdSyntaxError:
            self._complain(f"{line[:80]!r} is not Name = expression")
            return
        for name, text in (item for ad in ads for item in ad.items()):
            if name.lower() == "slotid":
                self._slot = ClassAd({name: text}).integer(name)
            elif self._may_set(self._prefix + name):
                self._attributes[self._prefix + name] = text
            else:
                self._complain(f"a script cannot set {(self._prefix + name)[:80]!r}")

    def _complain(self, problem: str) -> None:
        self.complaint = self.complaint or problem

    def _take(self, tag: str) -> Printed:
        printed = Printed(tag, self._slot, self._attributes)
        self._size, self._slot, self._attributes = 0, 0, {}
        return printed
