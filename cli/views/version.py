"""The two lines by which scripts tell what they are talking to."""

import platform

from ...shared.os_release import describe_release, read_release
from ...shared.version import CONDOR_VERSION


def architecture() -> str:
    machine = platform.machine()
    return "X86_64" if machine == "x86_64" else machine


def operating_system() -> str:
    """Such as `Debian_13`."""
    release = read_release()
    name = str(describe_release(release)["OpSysName"])
    return f"{name}_{release['VERSION_ID']}" if "VERSION_ID" in release else name


def version_lines() -> list[str]:
    return [
        CONDOR_VERSION,
        f"$CondorPlatform: {architecture()}-{operating_system()} $",
    ]
