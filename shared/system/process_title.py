"""Names a daemon in the output of `ps`, `top` and `pgrep`, where it would show as `python`."""

import os

from setproctitle import setproctitle, setthreadtitle

# Without this, setproctitle overwrites /proc/PID/environ to make room for the title.
_KEEP_ENVIRON = "SPT_NOENV"


def set_process_title(name: str, *details: object) -> None:
    """Show this process as `condor_NAME DETAILS`, in the room that its command line had.

    The process must have started with some environment: that is how setproctitle finds the room.
    """
    title = " ".join([f"condor_{name}", *map(str, details)])
    was_set = _KEEP_ENVIRON in os.environ
    os.environ.setdefault(_KEEP_ENVIRON, "1")
    setproctitle(title.encode(errors="replace").decode())
    if not was_set:
        del os.environ[_KEEP_ENVIRON]  # or child processes would inherit it
    setthreadtitle(f"condor_{name}")  # the short name, which `pgrep -x` and `ps -C` match
