"""Giving up root: which user ids and capabilities an agent keeps, and when it uses them.

A startd's agents must be out of their own jobs' reach, and must give those jobs namespaces. So
their real and saved user id is one that no job has, which bars the jobs' signals, and they hold two
capabilities in reserve. A job inherits neither.
"""

import contextlib
import ctypes
import os
import pwd
from collections.abc import Iterator

from .libc import LIBC, call

# In a range that Debian and systemd leave unallocated. It owns nothing.
AGENT_UID = 65529

_PR_SET_DUMPABLE, _PR_SET_KEEPCAPS = 4, 8
_CAPABILITY_VERSION = 0x20080522
_SYS_CHROOT, _SYS_ADMIN = 1 << 18, 1 << 21
# The C library's setresuid changes every thread, and the system call only its caller.
_SETRESUID = {"x86_64": 117, "aarch64": 147, "riscv64": 147, "ppc64le": 164, "s390x": 208}.get(
    os.uname().machine
)
_UNCHANGED = ctypes.c_long(-1)

_Capabilities = ctypes.c_uint32 * 6  # effective, permitted and inheritable, in two halves
_reserve = 0
_job_uid: int | None = None  # if it differs from the agent's real one


def become(account: pwd.struct_passwd, *, for_machine: bool) -> None:
    """Change to the user. Call this before there is a second thread."""
    global _reserve, _job_uid
    os.initgroups(account.pw_name, account.pw_gid)
    os.setgid(account.pw_gid)
    if for_machine:
        held = _Capabilities()
        call("capget", _header(), held)
        _reserve = held[1] & (_SYS_CHROOT | _SYS_ADMIN)
        call("prctl", _PR_SET_KEEPCAPS, 1, 0, 0, 0)
        if _SETRESUID:
            with contextlib.suppress(OSError):  # a user namespace may lack the id
                os.setresuid(AGENT_UID, account.pw_uid, AGENT_UID)
                _job_uid = account.pw_uid
    if _job_uid is None:
        os.setuid(account.pw_uid)
    _set_effective(0)
    # Whatever fs.suid_dumpable says, jobs must not get at the agent's memory or descriptors.
    call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def set_real_user(is_the_users: bool) -> None:
    """Switch this thread's real user id. A job must start with its user's, and FUSE needs it."""
    if _job_uid is not None:
        uid = ctypes.c_long(_job_uid if is_the_users else AGENT_UID)
        call("syscall", ctypes.c_long(_SETRESUID or 0), uid, _UNCHANGED, _UNCHANGED)


@contextlib.contextmanager
def allowed_to_mount() -> Iterator[None]:
    """Let this thread use the reserved capabilities. Neither overrides a file's permissions."""
    if _reserve:
        _set_effective(_reserve)
    try:
        yield
    finally:
        if _reserve:
            _set_effective(0)


def act_on_files_as(account: pwd.struct_passwd) -> None:
    """For a thread of a root daemon. Unlike `os.setuid`, this leaves the other threads alone."""
    LIBC.setfsgid(ctypes.c_uint(account.pw_gid))
    LIBC.setfsuid(ctypes.c_uint(account.pw_uid))
    call("capset", _header(), _Capabilities())


def _set_effective(capabilities: int) -> None:
    call("capset", _header(), _Capabilities(capabilities, _reserve))


def _header() -> "ctypes.Array[ctypes.c_uint32]":
    return (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
