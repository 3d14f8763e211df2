"""Looking up Unix accounts, which may come from a directory service that is slow or down.

`pwd` is imported where it is used, since commands on Windows load this module too.
"""

from __future__ import annotations

import ctypes
import errno
import os
import re
from functools import cache
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING

from .blocking import LookupCache

if TYPE_CHECKING:
    import pwd

_FIRST_BUFFER_BYTES = 4096
_LARGEST_BUFFER_BYTES = 2**20
_LOCAL_SOURCES = {"files", "compat", "systemd", "db", "altfiles", "extrausers", "mymachines"}


class DirectoryError(OSError):
    """It cannot be told just now whether an account exists."""


class _Passwd(ctypes.Structure):
    """The C library's `struct passwd`."""

    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("name", "passwd")),
        *((name, ctypes.c_uint) for name in ("uid", "gid")),
        *((name, ctypes.c_char_p) for name in ("gecos", "dir", "shell")),
    )


def ask_system(user: str | int) -> pwd.struct_passwd | None:
    """By name or uid. This blocks. Python's `pwd` would report any failure as "no such user".

    ENOENT is a failure too: sss and ldap return it when their service is down, while glibc
    returns 0 for an account that was not found.
    """
    import pwd

    libc = ctypes.CDLL(None)
    key: bytes | ctypes.c_uint
    if isinstance(user, int):
        function, key = libc.getpwuid_r, ctypes.c_uint(user)
    elif user.isprintable():
        function, key = libc.getpwnam_r, os.fsencode(user)
    else:
        return None
    entry, found, size = _Passwd(), ctypes.c_void_p(), _FIRST_BUFFER_BYTES
    while True:
        buffer = ctypes.create_string_buffer(size)
        code = function(
            key, ctypes.byref(entry), buffer, ctypes.c_size_t(size), ctypes.byref(found)
        )
        if code != errno.ERANGE or (size := size * 4) > _LARGEST_BUFFER_BYTES:
            break
    if code:
        raise DirectoryError(
            f"the directory service failed to look up the account {user} ({os.strerror(code)})"
        )
    if not found:
        return None
    texts = (entry.name, entry.passwd, entry.gecos, entry.dir, entry.shell)
    name, password, *rest = (os.fsdecode(text or b"") for text in texts)
    return pwd.struct_passwd((name, password, entry.uid, entry.gid, *rest))


def _list_accounts(_: None) -> list[str]:
    import pwd

    return [each.pw_name for each in pwd.getpwall()]


_accounts = LookupCache(ask_system)
_listing = LookupCache(_list_accounts)


def find_account(user: str | int) -> pwd.struct_passwd | None:
    """By name or uid; safe on an event loop. During an outage the last answer stands."""
    try:
        return _accounts.get(user)
    except TimeoutError:
        raise DirectoryError(
            f"the directory service has not answered about the account {user}"
        ) from None


async def fetch_account(user: str | int) -> pwd.struct_passwd | None:
    """`find_account`, which gives a slow directory time to answer."""
    await _accounts.refresh(user)
    return find_account(user)


@cache
def own_account() -> str:
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container that was started with a bare user id
        return str(os.getuid())


def listed_accounts() -> list[str]:
    """A directory service may not list its accounts, yet answer for a name."""
    try:
        return _listing.get(None)
    except TimeoutError:
        raise DirectoryError("the directory service has not listed its accounts yet") from None


def network_sources(etc: Path = Path("/etc")) -> list[str]:
    """The sources of accounts in nsswitch.conf that depend on a server."""
    try:
        text = (etc / "nsswitch.conf").read_text(errors="replace")
    except OSError:
        return []
    line = re.search(r"^\s*passwd\s*:([^#\n]*)", text, re.MULTILINE)
    sources = set(re.sub(r"\[.*?\]", " ", line[1]).split() if line else ()) - _LOCAL_SOURCES
    # Some distributions list sss whether or not it has been set up.
    if not glob(f"{etc}/sssd/**/*.conf", recursive=True):
        sources.discard("sss")
    return sorted(sources)
