"""One command of a DAG file, taken word by word."""

import re

from ...shared.macros.source import excerpt
from .graph import DagError

_WORD = re.compile(r'\s*(?:"([^"]+)"(?!\S)|(\S+))')
_INTEGER = re.compile(r"[-+]?[0-9]{1,10}")
_LARGEST = 2**31 - 1


class Words:
    """A word in double quotes may hold spaces. Keywords have any letter case."""

    __slots__ = ("_at", "command", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self._at = 0
        self.command = self.take("a command").upper()

    def __bool__(self) -> bool:
        return self._at < len(self.text)

    def take(self, what: str) -> str:
        match = _WORD.match(self.text, self._at)
        if not match:
            raise DagError(f"{self.command} needs {what}")
        self._at = match.end()
        return match[1] or match[2]

    def accept(self, *keywords: str) -> str:
        """Take the next word if it is one of these, and say which."""
        match = _WORD.match(self.text, self._at)
        if match and (word := (match[2] or "").upper()) in keywords:
            self._at = match.end()
            return word
        return ""

    def expect(self, *keywords: str) -> str:
        if word := self.accept(*keywords):
            return word
        wanted = " or ".join(keywords)
        raise DagError(f"{self.command} needs {wanted}, not `{excerpt(self.take(wanted))}`")

    def integer(self, what: str, low: int = -_LARGEST, high: int = _LARGEST) -> int:
        word = self.take(what)
        if not _INTEGER.fullmatch(word):
            raise DagError(f"{self.command} needs {what}, a whole number, not `{excerpt(word)}`")
        if not low <= int(word) <= high:
            raise DagError(f"{self.command} needs {what} from {low} to {high}, not {word}")
        return int(word)

    def rest(self) -> str:
        text, self._at = self.text[self._at :].strip(), len(self.text)
        return text

    def go_on_with(self, text: str) -> None:
        """Read on after a block of lines."""
        self.text, self._at = text.strip(), 0

    def end(self) -> None:
        if extra := self.rest():
            raise DagError(f"{self.command} does not take `{excerpt(extra)}`")
