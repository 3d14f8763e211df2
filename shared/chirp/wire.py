"""Chirp's wire format. A request is a line of words, and its reply begins with a number."""

import errno
import os
import re
from collections.abc import Iterable

CONFIG_VARIABLE = "_CONDOR_CHIRP_CONFIG"  # names the file that says: HOST PORT COOKIE
MAX_LINE_BYTES = 5120
# Kuntur's one addition to the protocol, whose errors are bare numbers: it gets the last one's text.
LAST_ERROR = "last_error"
STAT_FIELDS = (
    *("device", "inode", "mode", "nlink", "uid", "gid", "rdevice"),
    *("size", "blksize", "blocks", "atime", "mtime", "ctime"),
)

NOT_AUTHENTICATED = -1
_UNKNOWN = -127
_CODES = {
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS, errno.ELOOP), -2),
    errno.ENOENT: -3,
    errno.EEXIST: -4,
    **dict.fromkeys((errno.E2BIG, errno.EFBIG, errno.ENAMETOOLONG), -5),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), -6),
    **dict.fromkeys((errno.EINVAL, errno.ENOSYS), -8),
    errno.EMFILE: -9,
    errno.EBUSY: -10,
    errno.EAGAIN: -11,
    errno.EBADF: -12,
    errno.EISDIR: -13,
    errno.ENOTDIR: -14,
    errno.ENOTEMPTY: -15,
    errno.EXDEV: -16,
}
_SPECIAL = re.compile(rb"[\\ \t\r\n]")
_WORD = re.compile(rb"(?:\\.|[^\\ \t\r\n])++", re.DOTALL)
_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)


def error_code(number: int | None) -> int:
    """Chirp's number for an errno."""
    return _CODES.get(number or 0, _UNKNOWN)


def request_line(words: Iterable[object]) -> bytes:
    return b" ".join(_SPECIAL.sub(rb"\\\g<0>", os.fsencode(str(word))) for word in words) + b"\n"


def is_whole(line: bytes) -> bool:
    """Whether the newline at the end of `line` ends the request, and is not part of a word."""
    return (len(line) - 1 - len(line[:-1].rstrip(b"\\"))) % 2 == 0


def request_words(line: bytes) -> list[str]:
    return [os.fsdecode(_ESCAPE.sub(rb"\1", word)) for word in _WORD.findall(line)]
