"""On PYTHONPATH, this takes from Kuntur's own code what Windows or macOS lack.

The standard library and other packages keep all of it, since they have their own ways there.
"""

import builtins
import sys
import types

_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty"}
_NAMES = {
    "os": """
        O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_NOCTTY O_PATH O_TMPFILE chown fchown fchmod
        fdatasync fork fstatvfs getegid geteuid getgid getpgid getuid killpg mkfifo pidfd_open pipe2
        posix_fadvise posix_fallocate posix_spawn pread pwrite sched_getaffinity sendfile setsid
        statvfs sysconf uname wait4 waitid""",
    "select": "epoll poll POLLIN POLLOUT",
    "signal": """
        SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGRTMIN SIGSTOP SIGUSR1 SIGUSR2
        SIGVTALRM SIGWINCH alarm pthread_sigmask setitimer""",
    "socket": "AF_UNIX MSG_DONTWAIT MSG_NOSIGNAL SO_PEERCRED",
    "time": "CLOCK_BOOTTIME clock_gettime tzset",
}
_import, _open = builtins.__import__, builtins.open


def _is_own(names):
    top = str(names.get("__name__")).partition(".")[0]
    return top in ("kuntur", "htcondor", "htcondor2", "classad", "classad2")


def _reduced_import(name, globals=None, locals=None, fromlist=(), level=0):
    if level or not _is_own(globals or {}):
        return _import(name, globals, locals, fromlist, level)
    if name in _MODULES:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    module = _import(name, globals, locals, fromlist, level)
    if name not in _NAMES:
        return module
    reduced, lacking = types.ModuleType(name), _NAMES[name].split()
    vars(reduced).update({key: value for key, value in vars(module).items() if key not in lacking})
    return reduced


def _open_without_proc(file, *arguments, **named):
    if str(file).startswith("/proc/") and _is_own(sys._getframe(1).f_globals):
        raise FileNotFoundError(2, "No such file or directory", file)
    return _open(file, *arguments, **named)


builtins.__import__, builtins.open = _reduced_import, _open_without_proc
