"""Starts an agent: `python -m kuntur.shared.agent.process FOLDER USER [machine] [tied]`.

It detaches, becomes the user, and prints "ready", "taken" or an error.
"""

import contextlib
import os
import pwd
import resource
import signal
import sys
from pathlib import Path

from ...ipc import sockets
from ...system.process_title import set_process_title
from ..paths import AgentPaths
from . import privileges, processes, spawn
from .files import OWN_UMASK
from .libc import call
from .server import AgentServer
from .supervisor import JobJournal

_PR_SET_CHILD_SUBREAPER = 36
_DESCRIPTORS = 16384  # each running job takes up to five
_EARLY_DESCRIPTORS = 64


def main() -> None:
    if os.fork():
        os._exit(0)
    folder, user, *kind = sys.argv[1:]
    try:
        server = _set_up(AgentPaths(Path(folder), user, "machine" in kind, "tied" in kind))
    except BlockingIOError:
        _report("taken")
    except OSError as error:
        _report(str(error))
    else:
        _report("ready")
        server.run()


def _set_up(paths: AgentPaths) -> AgentServer:
    set_process_title("agent", paths.user, paths.folder.name)
    account = _account_to_become(paths.user)
    _reset_inherited_state()
    journal = JobJournal(paths.journal)
    listener = sockets.listen(paths.socket)
    spawn.set_up()
    if account is not None:
        privileges.become(account, for_machine=paths.for_machine)
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # to adopt the orphans of jobs
    processes.check_tagging()
    _set_close_on_exec()
    return AgentServer(listener, journal, has_dropped=account is not None, is_tied=paths.is_tied)


def _account_to_become(user: str) -> pwd.struct_passwd | None:
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        if user == str(os.geteuid()):  # as in a container, where a user may have no name
            return None
        raise OSError("this machine has no such account") from None
    if account.pw_uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        raise OSError("only a daemon that runs as root can act as another user")
    return account


def _reset_inherited_state() -> None:
    """Undo what the daemon's environment has set, or the jobs would inherit it."""
    os.chdir("/")
    os.umask(OWN_UMASK)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Python ignores these two for its own sake, and they are restored for each job.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))


def _set_close_on_exec() -> None:
    """Keep jobs from inheriting a descriptor that a directory service's library left open."""
    for descriptor in range(3, _EARLY_DESCRIPTORS):
        with contextlib.suppress(OSError):
            os.set_inheritable(descriptor, False)


def _report(text: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, text.encode(errors="replace"))
    os.dup2(2, 1)


if __name__ == "__main__":
    main()
