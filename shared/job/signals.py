"""Linux's signals. Jobs run on Linux, but a command may run where signals have other numbers."""

SIGKILL = 9
SIGTERM = 15
SIGRTMIN = 34
_SIGRTMAX = 64

# From number 1 on.
_STANDARD = (
    ("HUP", "Hangup"),
    ("INT", "Interrupt"),
    ("QUIT", "Quit"),
    ("ILL", "Illegal instruction"),
    ("TRAP", "Trace/breakpoint trap"),
    ("ABRT", "Aborted"),
    ("BUS", "Bus error"),
    ("FPE", "Floating point exception"),
    ("KILL", "Killed"),
    ("USR1", "User defined signal 1"),
    ("SEGV", "Segmentation fault"),
    ("USR2", "User defined signal 2"),
    ("PIPE", "Broken pipe"),
    ("ALRM", "Alarm clock"),
    ("TERM", "Terminated"),
    ("STKFLT", "Stack fault"),
    ("CHLD", "Child exited"),
    ("CONT", "Continued"),
    ("STOP", "Stopped (signal)"),
    ("TSTP", "Stopped"),
    ("TTIN", "Stopped (tty input)"),
    ("TTOU", "Stopped (tty output)"),
    ("URG", "Urgent I/O condition"),
    ("XCPU", "CPU time limit exceeded"),
    ("XFSZ", "File size limit exceeded"),
    ("VTALRM", "Virtual timer expired"),
    ("PROF", "Profiling timer expired"),
    ("WINCH", "Window changed"),
    ("IO", "I/O possible"),
    ("PWR", "Power failure"),
    ("SYS", "Bad system call"),
)
SIGNAL_NAMES = {number: f"SIG{name}" for number, (name, _) in enumerate(_STANDARD, 1)}
SIGNAL_NAMES |= {SIGRTMIN: "SIGRTMIN", _SIGRTMAX: "SIGRTMAX"}
_NUMBERS = {name: number for number, name in SIGNAL_NAMES.items()}
_NUMBERS |= {"SIGIOT": 6, "SIGCLD": 17, "SIGPOLL": 29}


def signal_number(name: str) -> int | None:
    """The number of a signal written as "SIGTERM", "term" or "15"."""
    name = name.strip().upper()
    if name.isdecimal() and len(name) < 10:
        number = int(name)
        return number if number in SIGNAL_NAMES or SIGRTMIN < number < _SIGRTMAX else None
    return _NUMBERS.get("SIG" + name.removeprefix("SIG"))


def describe_signal(number: int) -> str:
    """Such as "signal 9 (SIGKILL: Killed)"."""
    if not 0 < number <= len(_STANDARD):
        return f"signal {number}"
    return f"signal {number} ({SIGNAL_NAMES[number]}: {_STANDARD[number - 1][1]})"
