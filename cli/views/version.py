"""The two lines of condor_version and -version, by which scripts choose features."""

from ...shared.system.os_release import condor_platform
from ...shared.version import CONDOR_VERSION


def version_lines() -> list[str]:
    return [CONDOR_VERSION, condor_platform()]
