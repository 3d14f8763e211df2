"""Kuntur's base error, and the groups of errnos that daemons and agents must treat alike."""

import errno
import os


class KunturError(Exception):
    """Something a user or operator can act on; the text says what and, if known, how."""


SPOOL_FULL = errno.ENOBUFS  # stands for ENOSPC in SPOOL, which is not the job's fault
# Transient shortages. No file or job is at fault, so the operation is tried again.
SHORTAGES = (errno.EMFILE, errno.ENFILE, SPOOL_FULL)
# Starting a process can also run short of these. From a file, they may come back for ever.
SPAWN_SHORTAGES = (*SHORTAGES, errno.EAGAIN, errno.ENOMEM)
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
