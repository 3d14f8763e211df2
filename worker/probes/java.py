"""Which JVM the machine has, and how fast it is."""

import contextlib
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import structlog

from ...shared.user_cache import user_cache
from .running import ProbeError, output_of

_BENCHMARK = Path(__file__).with_name("Flops.java")
_ADVERTISED = {
    "JavaVendor": "java.vendor",
    "JavaVersion": "java.version",
    "JavaSpecificationVersion": "java.specification.version",
}
_IDENTITY = ("java.home", "java.vm.name", "java.vm.version")

log = structlog.get_logger()


async def probe_java(jvm: Sequence[str]) -> dict[str, object]:
    """`jvm` is the program and its options. Raises ProbeError if it does not run."""
    printed = await output_of([*jvm, "-XshowSettings:properties", "-version"])
    properties = dict(re.findall(r"^ +([\w.]+) = (.*)$", printed, re.MULTILINE))
    if not properties.keys() >= set(_ADVERTISED.values()):
        raise ProbeError(f"{jvm[0]} did not say which JVM it is")
    found: dict[str, object] = {name: properties[key] for name, key in _ADVERTISED.items()}
    identity = [os.uname().nodename, *jvm, *(properties.get(key, "") for key in _IDENTITY)]
    if speed := await _speed(jvm, identity):
        found["JavaMFlops"] = speed
    return {"HasJava": True, **found}


async def _speed(jvm: Sequence[str], identity: Sequence[str]) -> float | None:
    """Measuring takes a second or two of a core, so the figure is kept."""
    key = hashlib.sha256(ascii(identity).encode() + _BENCHMARK.read_bytes()).hexdigest()[:16]
    kept = user_cache() / f"java-mflops-{key}"
    with contextlib.suppress(OSError, ValueError):
        return float(int(kept.read_text()))
    try:
        printed = await output_of([*jvm, str(_BENCHMARK)])
    except ProbeError as error:  # a JVM that cannot run source files still runs jobs
        log.warning("java_not_measured", error=str(error))
        return None
    if not (figure := re.search(r"^MFlops (\d+)$", printed, re.MULTILINE)):
        return None
    with contextlib.suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(figure[1])
    return float(figure[1])
