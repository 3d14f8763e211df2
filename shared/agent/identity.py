"""What a daemon that runs as root does for a user without their agent."""

import contextlib
import ctypes
import os
import pwd
import threading

from ..directory import find_account
from .client import Agent

_CAPABILITY_VERSION = 0x20080522

_thread = threading.local()


def _account_of(user: str) -> pwd.struct_passwd:
    if (account := find_account(user)) is None:
        raise OSError(f"this host has no account {user}")
    return account


def give_folder(path: str, user: str) -> None:
    """Make a folder for the user alone, inside one that only the daemon may change."""
    account = _account_of(user)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)


async def take_folder(agent: Agent, path: str) -> None:
    """Remove a folder that may have been given. Only its user ever touches what is in it."""
    try:
        await agent.remove_tree(path)
    except PermissionError:
        os.rmdir(path)


def lower_thread(user: str) -> None:
    """From now on, this thread has only the user's say over the files that their agent opens.

    Root could change the mode of a file that is not the user's, or write past their quota.
    """
    if hasattr(_thread, "is_lowered") or os.geteuid() != 0:
        return
    if (account := _account_of(user)).pw_uid == 0:
        return
    # Unlike `os.setuid`, these three leave the other threads as they are.
    libc = ctypes.CDLL(None, use_errno=True)
    libc.setfsgid(ctypes.c_uint(account.pw_gid))
    libc.setfsuid(ctypes.c_uint(account.pw_uid))
    header, nothing = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    if libc.capset(header, nothing):
        raise OSError(ctypes.get_errno(), "cannot give up root's capabilities")
    _thread.is_lowered = True
