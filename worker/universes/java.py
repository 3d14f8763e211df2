"""The Java universe: the machine's JVM runs the class that the job's first argument names."""

import contextlib
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import structlog

from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings import universes as settings
from ...shared.job import status
from ...shared.job.job_files import jars
from ...shared.job.requests import is_defaulted
from ...shared.quoting import QuotingError, split_plain, split_quoted
from ...shared.system.user_cache import user_cache
from ..probes.programs import ProbeError, find_program, run_probe
from .wrapper import PlacedJob, UniverseWrapper, launch_error

_MIN_OVERHEAD_MIB = 96
_BENCHMARK = Path(__file__).with_name("Flops.java")
_ADVERTISED = {
    "JavaVendor": "java.vendor",
    "JavaVersion": "java.version",
    "JavaSpecificationVersion": "java.specification.version",
}
_IDENTITY = ("java.home", "java.vm.name", "java.vm.version")

log = structlog.get_logger()


class Java(UniverseWrapper):
    """Runs a job's classes in the machine's JVM, with a heap that fits its slot."""

    def __init__(self) -> None:
        self._jvm: list[str] = []

    def handles(self, job: ClassAd) -> bool:
        return job.integer("JobUniverse") == status.Universe.JAVA

    async def probe(self, config: Config) -> dict[str, object]:
        if not (program := find_program(config, settings.JAVA)):
            return {}
        jvm = [program, *config[settings.JAVA_EXTRA_ARGUMENTS]]
        found = await _probe_java(jvm)
        self._jvm = jvm
        return found

    def wrap(self, launch: Launch, run: PlacedJob, config: Config) -> Launch:
        if not self._jvm:
            raise launch_error("The machine has no JVM")
        entries = [*config[settings.JAVA_CLASSPATH_DEFAULT], *_class_path(run)]
        class_path = config[settings.JAVA_CLASSPATH_SEPARATOR].join(dict.fromkeys(entries))
        heap_option, heap = config[settings.JAVA_MAXHEAP_ARGUMENT], heap_mib(run.job, run.slot)
        program, *site_options = self._jvm
        # Of two options for the heap, the JVM obeys the later.
        options = [
            *([f"{heap_option}{heap}m"] if heap_option and heap else []),
            *site_options,
            *(config[settings.JAVA_CLASSPATH_ARGUMENT], class_path),
            *_own_options(run.job),
        ]
        return launch._replace(argv=[program, *options, *launch.argv[1:]])


def heap_mib(job: ClassAd, slot: ClassAd) -> int | None:
    """The slot's memory, less what the JVM itself needs. None if that was only guessed at."""
    if slot.boolean("DynamicSlot") and is_defaulted(job, "RequestMemory"):
        return None
    memory = slot.integer("Memory")
    return max(memory // 2, memory - max(_MIN_OVERHEAD_MIB, memory // 8))


def _class_path(run: PlacedJob) -> list[str]:
    layout = run.layout
    paths = [
        os.path.join(layout.folder, jar.name if layout.transfers else jar.source)
        for jar in jars(run.job)
    ]
    is_class = layout.executable.lower().endswith(".class")
    paths.append(os.path.dirname(layout.executable) if is_class else layout.executable)
    if run.job.string("RemoteIwd"):
        return paths
    # Relative names keep a separator in the folder's own name out of the class path.
    return ["." if p == layout.folder else p.removeprefix(f"{layout.folder}/") for p in paths]


def _own_options(job: ClassAd) -> list[str]:
    try:
        return split_quoted(job.string("JavaVMArguments")) or split_plain(job.string("JavaVMArgs"))
    except QuotingError as error:
        raise launch_error(f"java_vm_args: {error}") from None


async def _probe_java(jvm: Sequence[str]) -> dict[str, object]:
    """The attributes of a JVM, given as its program and options. Raises ProbeError if it fails."""
    printed = await run_probe([*jvm, "-XshowSettings:properties", "-version"])
    properties = dict(re.findall(r"^ +([\w.]+) = (.*)$", printed, re.MULTILINE))
    if not properties.keys() >= set(_ADVERTISED.values()):
        raise ProbeError(f"{jvm[0]} did not say which JVM it is")
    found: dict[str, object] = {name: properties[key] for name, key in _ADVERTISED.items()}
    identity = [os.uname().nodename, *jvm, *(properties.get(key, "") for key in _IDENTITY)]
    if speed := await _speed(jvm, identity):
        found["JavaMFlops"] = speed
    return {"HasJava": True, **found}


async def _speed(jvm: Sequence[str], identity: Sequence[str]) -> float | None:
    """The JVM's MFlops. Measuring takes a second or two of a core, so the figure is cached."""
    key = hashlib.sha256(ascii(identity).encode() + _BENCHMARK.read_bytes()).hexdigest()[:16]
    cached = user_cache() / f"java-mflops-{key}"
    with contextlib.suppress(OSError, ValueError):
        return float(int(cached.read_text()))
    try:
        printed = await run_probe([*jvm, str(_BENCHMARK)])
    except ProbeError as error:  # a JVM that cannot run source files still runs jobs
        log.warning("java_not_measured", error=str(error))
        return None
    if not (figure := re.search(r"^MFlops (\d+)$", printed, re.MULTILINE)):
        return None
    with contextlib.suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.write_text(figure[1])
    return float(figure[1])
