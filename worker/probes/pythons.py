"""Finds the interpreters and the C library that jobs' Python environments may rely on."""

import glob
import os
import platform
import re
import sys

from ...shared.job.python_environment import MACHINE_GLIBC, MACHINE_PYTHONS


def installed_pythons() -> dict[str, str]:
    """By version, such as 3.12, the system's interpreters and the one beneath Kuntur."""
    paths = (*glob.glob("/usr/bin/python3.*"), *glob.glob("/usr/local/bin/python3.*"))
    found = {match[1]: path for path in paths if (match := re.search(r"python(3\.\d+)$", path))}
    found["{}.{}".format(*sys.version_info)] = getattr(sys, "_base_executable", sys.executable)
    return {version: os.path.realpath(path) for version, path in sorted(found.items())}


def probe_pythons() -> dict[str, object]:
    return {MACHINE_PYTHONS: ",".join(installed_pythons()), MACHINE_GLIBC: platform.libc_ver()[1]}
