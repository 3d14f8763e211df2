"""What a daemon that runs as root does for a user without their agent."""

import contextlib
import os
import pwd
import threading

from ..system.accounts import find_account
from .client import Agent
from .process import privileges

_thread = threading.local()


def _account_of(user: str) -> pwd.struct_passwd:
    if (account := find_account(user)) is None:
        raise OSError(f"this host has no account {user}")
    return account


def make_user_folder(path: str, user: str) -> None:
    """Make a folder for the user alone, inside one that only the daemon may change."""
    account = _account_of(user)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)


async def remove_user_folder(agent: Agent, path: str) -> None:
    """Remove a folder from `make_user_folder`. Only its user's agent touches what is in it."""
    try:
        await agent.remove_tree(path)
    except PermissionError:
        os.rmdir(path)


def drop_thread_privileges(user: str) -> None:
    """Leave this thread, for good, only the user's rights over the files that their agent opens.

    Root could change the mode of a file that is not the user's, or write past their quota.
    """
    if hasattr(_thread, "has_dropped") or os.geteuid() != 0:
        return
    if (account := _account_of(user)).pw_uid != 0:
        privileges.act_on_files_as(account)
        _thread.has_dropped = True
