"""Reads text from files and commands, as logical lines that know where they came from."""

import codecs
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, NamedTuple, Self

from ..errors import KunturError
from .masking import unmask

# These bounds make any input, however odd, finish quickly.
MAX_FILE_BYTES = 64 * 2**20
MAX_VALUE_CHARACTERS = 4 * 2**20
MAX_NESTING = 64
MAX_REFERENCES_PER_VALUE = 100_000
MAX_INCLUDE_DEPTH = 20
MAX_INCLUDES = 1000

_UNDECODED = re.compile("[\0\ud800-\udfff]")
# Some valid UTF-8, or a word of stray bytes, shows that the rest is not Windows-1252.
_OTHER_ENCODING = "[\x80-\ud7ff\ue000-\U0010ffff]|[\udc80-\udcff]{4}"
_FIRST_READ_BYTES = 2**16
_KEYWORD = re.compile(r"[A-Za-z_]*(?![\w.])")
_SAVE_AS_UTF8 = "this is not UTF-8, UTF-16 or Windows-1252 text; save it as plain UTF-8 or CSV"
_on_file_read: "ContextVar[Callable[[Source], None] | None]" = ContextVar("read", default=None)


class Location(NamedTuple):
    """A file, or a name such as `<command line>`, and a line in it (0 for the whole)."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file


class MacroError(KunturError):
    """A mistake in a submit or configuration file."""

    def __init__(self, problem: str, location: Location | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.location = location

    def __str__(self) -> str:
        return f"{self.location}: {self.problem}" if self.location else self.problem

    def at(self, location: Location | None) -> Self:
        """Give the error a location, unless it has a more exact one."""
        self.location = self.location or location
        return self


def excerpt(text: str) -> str:
    """Users' text, cut to a length that suits a message."""
    return unmask(text if len(text) <= 200 else f"{text[:200]}...")


def decode(data: bytes) -> str:
    """The text of a user's file. What fits no encoding is left as stray bytes."""
    text = data.decode("utf-8-sig", "surrogateescape")
    if not _UNDECODED.search(text) or ("\0" not in text and re.search(_OTHER_ENCODING, text)):
        return text
    from charset_normalizer import from_bytes  # slow to import

    # By default, a short table of numbers and symbols is taken for noise.
    found = from_bytes(
        data, cp_isolation=["utf_16", "cp1252"], threshold=100, preemptive_behaviour=False
    ).best()
    return str(found) if found else text


class SourceLine(NamedTuple):
    """A logical line: trimmed, with its continuations joined."""

    text: str
    location: Location

    @property
    def keyword(self) -> str:
        """The word that opens the line, in lower case."""
        match = _KEYWORD.match(self.text)
        return match[0].lower() if match else ""

    @property
    def rest(self) -> str:
        """What follows the keyword."""
        return self.text[len(self.keyword) :].strip()


class Source:
    """An iterator over the logical lines of one text, without comments and blank lines."""

    def __init__(self, text: str, name: str) -> None:
        if len(text) > MAX_FILE_BYTES:
            raise _too_large(name)
        if "\0" in text:
            raise MacroError(_SAVE_AS_UTF8, Location(name))
        self.name = name
        self.text = text
        self.was_utf16 = False
        self._lines = enumerate(io.StringIO(text, newline=None), 1)

    @classmethod
    def from_stream(cls, stream: IO[bytes], name: str) -> Self:
        data = stream.read(_FIRST_READ_BYTES)  # a read sets aside as much memory as it asks for
        if len(data) == _FIRST_READ_BYTES:
            data += stream.read(MAX_FILE_BYTES + 1 - len(data))
        if len(data) > MAX_FILE_BYTES:
            raise _too_large(name)
        # Stray bytes are harmless in a comment, so only the lines that count are checked.
        source = cls(decode(data), name)
        source.was_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return source

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with open(path, "rb") as stream:
                source = cls.from_stream(stream, os.fspath(path))
        except OSError as error:
            raise MacroError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
        if record := _on_file_read.get():
            record(source)
        return source

    @classmethod
    def from_command(cls, command: str, directory: str | None = None) -> Self:
        """The output of a program, which is run without a shell and has to succeed."""
        import shlex
        import subprocess

        try:
            words = shlex.split(command) or [""]
            process = subprocess.Popen(
                words, cwd=directory, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
            )
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise MacroError(f"cannot run `{excerpt(command)}`: {reason}") from None
        with process:
            assert process.stdout is not None
            try:
                source = cls.from_stream(process.stdout, f"output of `{command}`")
            except MacroError:
                process.kill()
                raise
        if process.returncode:
            raise MacroError(f"`{command}` failed with exit status {process.returncode}")
        return source

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> SourceLine:
        pieces: list[str] = []
        first = 0
        for number, physical in self._lines:
            text = _trim(physical)
            if text.startswith("#") or not (text or pieces):
                continue
            first = first or number
            pieces.append(self._checked(text, number).removesuffix("\\"))
            if not text.endswith("\\"):
                break
        if not pieces:
            raise StopIteration
        return SourceLine("".join(pieces).strip(), Location(self.name, first))

    def rows(self) -> Iterator[tuple[int, str]]:
        """The remaining lines and their numbers, as data: # and \\ have no meaning."""
        for number, physical in self._lines:
            yield number, self._checked(physical.lstrip("\ufeff").removesuffix("\n"), number)

    def _checked(self, text: str, number: int) -> str:
        if not text.isascii() and _UNDECODED.search(text):
            raise MacroError(_SAVE_AS_UTF8, Location(self.name, number))
        return text


def _trim(line: str) -> str:
    # Joining files with cat leaves byte order marks at the start of inner lines.
    return line.lstrip("\ufeff").strip()


def _too_large(name: str) -> MacroError:
    return MacroError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB", Location(name))


@contextmanager
def recording_files(record: Callable[[Source], None]) -> Iterator[None]:
    """Calls `record` with each file that this thread reads meanwhile."""
    token = _on_file_read.set(record)
    try:
        yield
    finally:
        _on_file_read.reset(token)
