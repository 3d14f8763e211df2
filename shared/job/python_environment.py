"""What a job's ad says about its Python environment, and what a machine's ad offers for one."""

import re

FILE = "PythonEnvironment"  # the path of the file that it was resolved from
# Of its files without their bytecode, so the same packages give the same digest at any time.
DIGEST = "PythonEnvironmentDigest"
# The packed environment, in its owner's store in SPOOL: its digest, and its size.
ARCHIVE, ARCHIVE_BYTES = "PythonEnvironmentArchive", "PythonEnvironmentArchiveBytes"
UNPACKED_MB = "PythonEnvironmentMB"
# The versions that it needs of a machine. Each is left out if it needs none.
PYTHON, GLIBC = "PythonEnvironmentPython", "PythonEnvironmentGlibc"
# Of a cluster: the archives of all its jobs, with commas between.
SPOOLED = "SpoolEnvironments"
FIXED_AT_SUBMIT = (FILE, DIGEST, ARCHIVE, ARCHIVE_BYTES, UNPACKED_MB, PYTHON, GLIBC, SPOOLED)

MACHINE_PYTHONS, MACHINE_GLIBC = "PythonVersions", "GlibcVersion"
MACHINE_ROOM = "PythonEnvironmentCacheMB"


def is_python(program: str) -> bool:
    """Whether a name or a path is that of an interpreter, such as /usr/bin/python3."""
    return re.fullmatch(r"(.*/)?python[\d.]*", program) is not None
