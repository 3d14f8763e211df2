"""`python -m PACKAGE FOLDER USER [machine]`: detaches, becomes the user, and reports on stdout."""

import contextlib
import os
import pwd
import resource
import signal
import sys
from pathlib import Path

from ...local import sockets
from ..places import Place
from . import privileges, processes, spawning
from .files import OWN_UMASK
from .journal import Journal
from .libc import call
from .server import Server

_PR_SET_CHILD_SUBREAPER = 36
_DESCRIPTORS = 16384  # each running job takes up to three
_EARLY_DESCRIPTORS = 64


def main() -> None:
    if os.fork():
        os._exit(0)
    try:
        server = _set_up(Place(Path(sys.argv[1]), sys.argv[2], "machine" in sys.argv[3:]))
    except BlockingIOError:
        _report("taken")
    except OSError as error:
        _report(str(error))
    else:
        _report("ready")
        server.run()


def _set_up(place: Place) -> Server:
    account = _account_to_become(place.user)
    _shed_inheritance()
    journal = Journal(place.journal)
    listener = sockets.listen(place.socket)
    spawning.prepare()
    if account is not None:
        privileges.become(account, for_machine=place.for_machine)
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # to adopt the orphans of jobs
    processes.check_tagging()
    _keep_descriptors_from_jobs()
    return Server(listener, journal, has_dropped=account is not None)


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


def _shed_inheritance() -> None:
    """What the agent keeps here, its jobs would inherit."""
    os.chdir("/")
    os.umask(OWN_UMASK)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Python ignores these two for its own sake, and they are restored for each job.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))


def _keep_descriptors_from_jobs() -> None:
    """A directory service's library may have left one open."""
    for descriptor in range(3, _EARLY_DESCRIPTORS):
        with contextlib.suppress(OSError):
            os.set_inheritable(descriptor, False)


def _report(text: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, text.encode(errors="replace"))
    os.dup2(2, 1)


if __name__ == "__main__":
    main()
