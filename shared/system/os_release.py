"""Which Linux distribution this is, in HTCondor's words."""

import platform
import re
from collections.abc import Mapping

# By the ID in os-release, the names that jobs' Requirements know from HTCondor.
_DISTRIBUTIONS = {
    "almalinux": "AlmaLinux",
    "amzn": "AmazonLinux",
    "centos": "CentOS",
    "opensuse-leap": "openSUSE",
    "rhel": "RedHat",
    "scientific": "SL",
    "sles": "SLES",
}


def read_release() -> dict[str, str]:
    try:
        return platform.freedesktop_os_release()
    except OSError:  # a bare container has no such file
        return {}


def this_release() -> dict[str, object]:
    return describe_release(read_release())


def describe_release(release: Mapping[str, str]) -> dict[str, object]:
    """The OpSys attributes, from the fields of os-release."""
    identifier = release.get("ID", "linux")
    name = _DISTRIBUTIONS.get(identifier, identifier.capitalize())
    major, minor, *_ = [*map(int, re.findall(r"\d+", release.get("VERSION_ID", ""))), 0, 0]
    return {
        "OpSysName": name,
        "OpSysShortName": name,
        "OpSysLongName": release.get("PRETTY_NAME", name),
        "OpSysMajorVer": major,
        "OpSysVer": major * 100 + minor,
        "OpSysAndVer": f"{name}{major}",
    }


def architecture() -> str:
    machine = platform.machine()
    return "X86_64" if machine == "x86_64" else machine


def operating_system() -> str:
    """Such as `Debian_13`."""
    release = read_release()
    name = str(describe_release(release)["OpSysName"])
    return f"{name}_{release['VERSION_ID']}" if "VERSION_ID" in release else name


def condor_platform() -> str:
    return f"$CondorPlatform: {architecture()}-{operating_system()} $"
