"""condor_chirp. Jobs run it in loops and in containers, so it does without click."""

import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from . import delayed, wire
from .connection import ChirpConnection, ChirpError

SYNOPSES = {
    "set_job_attr": "NAME VALUE",
    "set_job_attr_delayed": "NAME VALUE",
    "get_job_attr": "NAME",
    "get_job_attr_delayed": "NAME",
    "ulog": "TEXT",
    "fetch": "REMOTE LOCAL",
    "put": "[-mode wcatx] [-perm OCTAL] LOCAL REMOTE",
    "read": "[-offset BYTES] REMOTE LENGTH",
    "write": "[-offset BYTES] REMOTE LOCAL [LENGTH]",
    "remove": "REMOTE",
    "rename": "REMOTE NEW",
    "mkdir": "REMOTE",
    "rmdir": "REMOTE",
    "getdir": "[-l] REMOTE",
    "stat": "REMOTE",
    "lstat": "REMOTE",
    "access": "REMOTE rwxf",
    "chmod": "REMOTE OCTAL",
    "utime": "REMOTE ATIME MTIME",
    "whoami": "",
}
USAGE = "\n".join(f"condor_chirp {verb} {words}".rstrip() for verb, words in SYNOPSES.items())

_UNSUPPORTED = ("link", "readlink", "chown", "lchown", "truncate", "statfs", "whoareyou", "phase")
_ACCESS = {"f": 0, "r": os.R_OK, "w": os.W_OK, "x": os.X_OK}

Options = dict[str, str]


def main(arguments: list[str] | None = None) -> int:
    verb, *words = (sys.argv[1:] if arguments is None else arguments) or [""]
    if verb in ("-h", "-help", "--help"):
        print(f"Usage:\n{USAGE}")
        return 0
    try:
        _run(verb, *_parse(verb, words))
        sys.stdout.flush()
    except ConnectionResetError:
        problem = "The machine ended the connection: it has restarted, or the file has changed"
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
    except ChirpError as error:
        problem = str(error)
    else:
        return 0
    print(f"condor_chirp: {problem}", file=sys.stderr)
    return 1


def _parse(verb: str, words: list[str]) -> tuple[list[str], Options]:
    if verb in _UNSUPPORTED:
        raise ChirpError(f"Kuntur does not support {verb}")
    if (synopsis := SYNOPSES.get(verb)) is None:
        raise ChirpError(f"{f'There is no command {verb}. ' if verb else ''}Usage:\n{USAGE}")
    options = {}
    while words and f"[{words[0]}" in synopsis.replace("]", "").split() and words[0][:1] == "-":
        length = 1 if f"[{words[0]}]" in synopsis else 2
        options[words[0]], words = "".join(words[1:length]), words[length:]
    if words and words[0] in ("-stride", "-r") and verb in ("read", "write", "rmdir"):
        raise ChirpError(f"Kuntur does not support {verb} {words[0]}")
    if verb == "ulog" and words:
        words = [" ".join(words)]
    needed = sum("[" not in word and "]" not in word for word in synopsis.split())
    if not needed <= len(words) <= needed + synopsis.endswith("]") or "" in words:
        raise ChirpError(f"Usage: condor_chirp {verb} {synopsis}")
    return words, options


def _run(verb: str, words: list[str], options: Options) -> None:
    if verb == "set_job_attr_delayed":
        delayed.store(_scratch_folder(), *words)
    elif verb == "get_job_attr_delayed" and wire.CONFIG_VARIABLE not in os.environ:
        _print(delayed.load(_scratch_folder()).get(words[0], "UNDEFINED"))
    elif verb in _TRANSFERS:
        _TRANSFERS[verb](ChirpConnection(), words, options)
    else:
        if verb == "set_job_attr":  # it is safe to repeat, so a restart of the startd costs nothing
            with suppress(ConnectionError):
                _ask(ChirpConnection(), verb, words, options)
                return
        _ask(ChirpConnection(), verb, words, options)


def _ask(connection: ChirpConnection, verb: str, words: list[str], options: Options) -> None:
    match verb:
        case "get_job_attr" | "get_job_attr_delayed" | "whoami":
            _print(connection.ask_text(verb, *words))
        case "getdir" if options:
            lines = connection.ask_text("getlongdir", *words).split("\n")
            for name, numbers in zip(lines[::2], lines[1::2], strict=False):
                _print(f"{name}\n{_status(numbers)}")
        case "getdir":
            _print(connection.ask_text(verb, *words), end="")
        case "stat" | "lstat":
            connection.ask(verb, *words)
            _print(_status(connection.line()))
        case "access":
            if not set(words[1]) <= _ACCESS.keys():
                raise ChirpError(f"Expected some of the letters rwxf, not {words[1]}")
            connection.ask(verb, words[0], sum(_ACCESS[letter] for letter in set(words[1])))
        case "chmod":
            connection.ask(verb, words[0], _number(words[1], 8))
        case "mkdir":
            connection.ask(verb, words[0], 0o777)
        case _:
            connection.ask("unlink" if verb == "remove" else verb, *words)


def _fetch(connection: ChirpConnection, words: list[str], _: Options) -> None:
    remote, local = words
    size = connection.ask("getfile", remote)
    if local == "-":
        connection.receive_data(sys.stdout.buffer, size)
        return
    # Not emptied first: in a job that runs in place, it may be the very file that is being read.
    with open(os.open(local, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as target:
        connection.receive_data(target, size)
        if os.path.isfile(local):
            target.truncate()


def _read(connection: ChirpConnection, words: list[str], options: Options) -> None:
    length, offset = _number(words[1]), _number(options.get("-offset", "0"))
    size = connection.ask("pread", _open(connection, words[0], "r", 0), length, offset)
    connection.receive_data(sys.stdout.buffer, size)


def _put(connection: ChirpConnection, words: list[str], options: Options) -> None:
    (source, size, mode), remote = _local_file(words[0]), words[1]
    mode = _number(options["-perm"], 8) if "-perm" in options else mode
    flags = options.get("-mode", "wct")
    replaces = set(flags) | {"w"} == set("wct")
    # A copy would take the file's name, and what the job writes later would be lost.
    if not (replaces and _is_same_file(connection, words[0], remote)):
        if replaces:
            connection.ask("putfile", remote, mode, size)
        else:
            connection.send("write", _open(connection, remote, f"w{flags}", mode), size)
        connection.send_data(source, size)
        connection.reply()
    if "-perm" in options:  # the job's umask has been applied
        connection.ask("chmod", remote, mode)


def _is_same_file(connection: ChirpConnection, local: str, remote: str) -> bool:
    """Whether both are one file, as in a job that runs in place. Devices differ over NFS."""
    try:
        before = os.stat(local)
        connection.ask("stat", remote)
    except (FileNotFoundError, ChirpError):
        return False
    there = _stat_fields(connection.line())
    is_as_old = int(before.st_mtime) <= there["mtime"] <= os.stat(local).st_mtime
    return there["inode"] == before.st_ino and is_as_old


def _write(connection: ChirpConnection, words: list[str], options: Options) -> None:
    source, size, mode = _local_file(words[1])
    size, offset = min([size, *map(_number, words[2:])]), _number(options.get("-offset", "0"))
    connection.send("pwrite", _open(connection, words[0], "wc", mode), size, offset)
    connection.send_data(source, size)
    connection.reply()


_TRANSFERS: dict[str, Callable[[ChirpConnection, list[str], Options], None]] = {
    "fetch": _fetch,
    "read": _read,
    "put": _put,
    "write": _write,
}


def _open(connection: ChirpConnection, remote: str, flags: str, mode: int) -> int:
    descriptor = connection.ask("open", remote, flags, mode)
    connection.line()
    return descriptor


def _local_file(path: str) -> tuple[BinaryIO, int, int]:
    """Open a file to send, and give its size and mode. A pipe is saved first, to learn its size."""
    source = sys.stdin.buffer if path == "-" else open(path, "rb")  # noqa: SIM115
    status = os.fstat(source.fileno())
    if stat.S_ISREG(status.st_mode) and status.st_size:
        return source, status.st_size - source.tell(), status.st_mode & 0o111 | 0o666
    import shutil
    import tempfile

    copy = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(source, copy)
    size = copy.tell()
    copy.seek(0)
    return copy, size, 0o666


def _scratch_folder() -> int:
    # Only a job on an execute machine has a slot, and a starter that sends its updates.
    if not (os.environ.get("_CONDOR_SLOT") and (scratch := os.environ.get("_CONDOR_SCRATCH_DIR"))):
        raise ChirpError("This works only inside a job on an execute machine")
    return os.open(scratch, os.O_DIRECTORY)


def _number(word: str, base: int = 10) -> int:
    with suppress(ValueError):
        if (number := int(word, base)) >= 0:
            return number
    raise ChirpError(f"Expected {'an octal' if base == 8 else 'a'} number, not {word}")


def _stat_fields(numbers: str) -> dict[str, int]:
    return dict(zip(wire.STAT_FIELDS, map(int, numbers.split()), strict=True))


def _status(numbers: str) -> str:
    fields = _stat_fields(numbers).items()
    return "\n".join(f"{key}: {time.ctime(n) if key.endswith('time') else n}" for key, n in fields)


def _print(text: str, end: str = "\n") -> None:
    sys.stdout.buffer.write(os.fsencode(text + end))
