"""Pickling calls in pieces, so that an argument which many calls share is stored once."""

import io
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SHARED_BYTES = 2**15  # a smaller piece is not worth a file
_FEW_ENTRIES = 32


class PiecePickler:
    """Pickles a value as a series: each of its large parts, and last the value itself.

    The series has one memo, so objects that the parts share are still shared after loading.
    """

    def __init__(self) -> None:
        self._previous: set[int] = set()  # the ids of the last value's parts

    def pieces(self, value: tuple[object, ...]) -> Iterator[bytes]:
        import cloudpickle  # type: ignore[import-untyped]

        parts = _parts(value)
        # A part's bytes depend on what comes before it, so those that repeat come first.
        order = sorted(parts, key=lambda key: key not in self._previous)
        self._previous = set(parts)
        stream = io.BytesIO()
        pickler = cloudpickle.Pickler(stream)
        for part in (*(parts[key] for key in order), value):
            start = stream.tell()
            pickler.dump(part)
            if stream.tell() - start >= _SHARED_BYTES:
                written = stream.getvalue()
                stream.seek(0)
                stream.truncate()
                yield from filter(None, (written[:start], written[start:]))
        if stream.tell():
            yield stream.getvalue()


def _parts(value: tuple[object, ...]) -> dict[int, object]:
    """What lies inside the value's members and their small containers, by id."""
    parts: dict[int, object] = {}
    seen = set()
    pending: list[tuple[Any, bool]] = [(member, True) for member in reversed(value)]
    while pending:
        each, is_member = pending.pop()
        if id(each) in seen or each is None or type(each) in (bool, int, float):
            continue
        seen.add(id(each))
        if type(each) in (tuple, list, dict) and (is_member or len(each) <= _FEW_ENTRIES):
            entries = each.values() if type(each) is dict else each
            pending += [(entry, False) for entry in reversed(entries)]
        else:
            parts[id(each)] = each
    return parts


class SharedPieces:
    """One executor's large pieces, each in one file for as long as a call links to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folder: Path | None = None
        self._links: Counter[Path] = Counter()

    def write(self, path: Path, piece: bytes) -> Path | None:
        """Put the piece at `path`. If that is now a link, return its target, to be released."""
        from blake3 import blake3

        if len(piece) < _SHARED_BYTES:
            path.write_bytes(piece)
            return None
        name = blake3(piece).hexdigest()
        with self._lock:
            self._folder = self._folder or Path(tempfile.mkdtemp(prefix="kuntur-"))
            target = self._folder / name
            self._links[target] += 1
            try:
                if self._links[target] == 1:
                    target.write_bytes(piece)
                path.symlink_to(target)
            except BaseException:
                self._release(target)
                raise
        return target

    def release(self, target: Path) -> None:
        with self._lock:
            self._release(target)

    def _release(self, target: Path) -> None:
        self._links[target] -= 1
        if not self._links[target]:
            del self._links[target]
            target.unlink(missing_ok=True)
        if not self._links and self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None
