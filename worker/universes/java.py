"""The Java universe: the machine's JVM runs the class that the job's first argument names."""

import os

from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings import universes as settings
from ...shared.job import status
from ...shared.job.arguments import QuotingError, split_plain, split_quoted
from ...shared.job.hold_codes import HoldCode
from ...shared.job.requests import is_defaulted
from ...shared.job.terms import CannotStartError
from ...shared.transfer.job_files import jars
from ..probes.java import probe_java
from .programs import find_program
from .universe import Run, Universe

_LEAST_OVERHEAD_MIB = 96


class Java(Universe):
    def __init__(self) -> None:
        self._jvm: list[str] = []

    def takes(self, job: ClassAd) -> bool:
        return job.integer("JobUniverse") == status.Universe.JAVA

    async def probe(self, config: Config) -> dict[str, object]:
        if not (program := find_program(config, settings.JAVA)):
            return {}
        jvm = [program, *config[settings.JAVA_EXTRA_ARGUMENTS]]
        found = await probe_java(jvm)
        self._jvm = jvm
        return found

    def wrap(self, launch: Launch, run: Run, config: Config) -> Launch:
        if not self._jvm:
            raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, "The machine has no JVM")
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
    return max(memory // 2, memory - max(_LEAST_OVERHEAD_MIB, memory // 8))


def _class_path(run: Run) -> list[str]:
    layout = run.layout
    paths = [
        os.path.join(layout.folder, jar.name if layout.transfers else jar.source)
        for jar in jars(run.job)
    ]
    is_class = layout.executable.lower().endswith(".class")
    paths.append(os.path.dirname(layout.executable) if is_class else layout.executable)
    # Relative names keep a separator in the folder's own name out of the class path.
    return ["." if p == layout.folder else p.removeprefix(f"{layout.folder}/") for p in paths]


def _own_options(job: ClassAd) -> list[str]:
    try:
        return split_quoted(job.string("JavaVMArguments")) or split_plain(job.string("JavaVMArgs"))
    except QuotingError as error:
        reason = f"java_vm_args: {error}"
        raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, reason) from None
