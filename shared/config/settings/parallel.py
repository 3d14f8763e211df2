"""Parallel jobs"""

from ..setting import Setting, text

PARALLEL_ADDRESS = Setting(
    "PARALLEL_ADDRESS",
    text,
    "",
    "The IPv4 address or name at which a job's other nodes reach this machine. If empty, "
    "FULL_HOSTNAME in a shared pool, and loopback in a personal one.",
)
MPIRUN = Setting(
    "MPIRUN", text, "mpirun", "Open MPI's mpirun, by path or on the startd's PATH. If empty, none."
)
PVM = Setting("PVM", text, "pvm", "PVM's console, by path or on the startd's PATH. If empty, none.")
