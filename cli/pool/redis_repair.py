"""Cutting a torn or zero-filled end off Redis's append-only file, as a power cut can leave."""

import mmap
import os
import re
import shutil
import time
from pathlib import Path

from .home import PoolError

_COMMAND = re.compile(rb"\*(\d{1,9})\r\n")
_WORD = re.compile(rb"\$(\d{1,10})\r\n")
_MULTI = b"*1\r\n$5\r\nMULTI\r\n"
_EXEC = b"*1\r\n$4\r\nEXEC\r\n"
_COMMIT = b"$10\r\nlast_event\r\n"  # the last write of each of a schedd's commits
_KEPT_COPIES = 3

Content = bytes | mmap.mmap


def whole_length(content: Content) -> int:
    """How many of the leading bytes are whole commands and whole transactions."""
    whole = start = 0
    in_transaction = False
    while end := _end_of_command(content, start):
        opening = content[start : start + len(_MULTI)]
        in_transaction = opening == _MULTI or (in_transaction and not opening.startswith(_EXEC))
        start = end
        whole = whole if in_transaction else end
    return whole


def _end_of_command(content: Content, start: int) -> int | None:
    if not (command := _COMMAND.match(content, start)):
        return None
    end = command.end()
    for _ in range(int(command[1])):
        if not (word := _WORD.match(content, end)):
            return None
        end = word.end() + int(word[1]) + 2
        if content[end - 2 : end] != b"\r\n":
            return None
    return end


def repair(folder: Path) -> str:
    """Say what was done to the stopped Redis's files in `folder`; nothing if they are whole."""
    path = _latest_file(folder / "appendonlydir")
    if path is None:
        return ""
    with path.open("r+b") as file:
        status = os.fstat(file.fileno())
        # The master may be root, and the folder's owner may have left a link there.
        if not status.st_size or status.st_uid != folder.stat().st_uid:
            return ""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            whole = whole_length(content)
            if whole == status.st_size:
                return ""
            # Each commit is flushed before the next begins, so a power cut tears at most one.
            if content.find(_COMMIT, max(whole, content.find(_COMMIT, whole)) + 1) >= 0:
                raise PoolError(
                    f"{path} is damaged at byte {whole}, and later changes to the queue follow. "
                    f"To go on without them, copy the file, and run: truncate -s {whole} {path}"
                )
        for old in sorted(folder.glob("damaged-*.aof"))[: 1 - _KEPT_COPIES]:
            old.unlink()
        copy = folder / f"damaged-{time.time_ns()}.aof"
        try:
            with copy.open("xb") as kept:
                shutil.copyfileobj(file, kept)
                kept.flush()
                os.fsync(kept.fileno())
        except OSError:
            copy.unlink(missing_ok=True)
            raise
        file.truncate(whole)
        os.fsync(file.fileno())
    return (
        f"Redis's file ended in {status.st_size - whole} bytes of an unfinished write, which "
        f"were cut off. A copy of the file as it was is {copy}"
    )


def _latest_file(files: Path) -> Path | None:
    try:
        manifest = (files / "appendonly.aof.manifest").read_text(errors="replace")
    except FileNotFoundError:
        return None
    names = re.findall(r"^file ([\w.]+\.incr\.aof) seq \d+ type i\b", manifest, re.MULTILINE)
    return files / names[-1] if names else None
