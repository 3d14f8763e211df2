"""Finds what jobs' Python environments may rely on: interpreters, a C library, and room."""

import errno
import glob
import os
import platform
import re
import sys
from pathlib import Path

import structlog

from ...shared.config import Config
from ...shared.config.settings import pool, starter, transfer
from ...shared.job.python_environment import MACHINE_GLIBC, MACHINE_PYTHONS, MACHINE_ROOM

ACL_ATTRIBUTE = "system.posix_acl_access"

log = structlog.get_logger()


def installed_pythons() -> dict[str, str]:
    """By version, such as 3.12, the system's interpreters and the one beneath Kuntur."""
    paths = (*glob.glob("/usr/bin/python3.*"), *glob.glob("/usr/local/bin/python3.*"))
    found = {match[1]: path for path in paths if (match := re.search(r"python(3\.\d+)$", path))}
    found["{}.{}".format(*sys.version_info)] = getattr(sys, "_base_executable", sys.executable)
    return {version: os.path.realpath(path) for version, path in sorted(found.items())}


def probe_pythons(config: Config) -> dict[str, object]:
    room = config[transfer.PYTHON_ENVIRONMENT_CACHE_MB]
    if room and config[starter.SHARED_POOL] and _lacks_acls(config[pool.EXECUTE]):
        # Only an ACL keeps one user's environment from another's jobs.
        log.warning("python_environments_off", reason="EXECUTE's file system has no POSIX ACLs")
        room = 0
    pythons, glibc = ",".join(installed_pythons()), platform.libc_ver()[1]
    return {MACHINE_PYTHONS: pythons, MACHINE_GLIBC: glibc, MACHINE_ROOM: room}


def _lacks_acls(folder: Path) -> bool:
    try:
        os.getxattr(folder, ACL_ATTRIBUTE)
    except OSError as error:
        return error.errno == errno.EOPNOTSUPP
    return False
