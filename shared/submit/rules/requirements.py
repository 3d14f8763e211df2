"""The rule for `Requirements`: the user's own, and the clauses that HTCondor would add."""

from collections.abc import Iterator

from ...classad import ClassAd, literal, references
from ...config.settings import pool
from ...config.settings import submit as settings
from ...job import gangs, urls
from ...job.credentials import PROXY, TOKEN
from ...job.job_files import OUTPUT_DIRECTORY
from ...job.python_environment import GLIBC
from ...job.status import Universe
from .. import keys
from ..draft import JobDraft
from ..values import Expression
from . import python_environment
from .universes import ON_SUBMIT_HOST

_STANDARD_RESOURCES = ("cpus", "memory", "disk", "gpus")
_SYSTEM_NAMES = [f"opsys{end}" for end in ("", "andver", "name", "longname", "shortname", "legacy")]
_CAPABILITIES = {
    "WantDocker": "HasDocker",
    "WantContainer": "HasContainer",
    "WantDockerImage": "HasDockerURL",
    "WantSIF": "HasSIF",
    "WantSandboxImage": "HasSandboxImage",
}
_STORAGE_NAMES = (
    *(urls.OUTPUT_DESTINATION, urls.CHECKPOINT_DESTINATION, urls.SECRETS, OUTPUT_DIRECTORY),
    *(PROXY.attribute, TOKEN.attribute),
)
_SHARED_FILES = "(TARGET.FileSystemDomain == MY.FileSystemDomain)"
_START_TIME_IS_NEAR = (
    "(((time() + ScheddInterval) >= (DeferralTime - DeferralPrepTime))"
    " && (time() < (DeferralTime + DeferralWindow)))"
)


def requirements(job: JobDraft) -> None:
    given = [job[keys.REQUIREMENTS], job.setting(settings.APPEND_REQUIREMENTS)]
    own = [f"({text})" for text in given if text]
    mentioned = references(ClassAd(), own)[1]
    remote = job.value("JobUniverse") not in ON_SUBMIT_HOST
    clauses = [*own, *_platform(job, mentioned), *_resources(job, mentioned)]
    if remote:
        clauses += [*_file_access(job, mentioned), *python_environment.clauses(job)]
        if _uses_storage(job) and not job.submission.options.dry_run:  # HTCondor has no such clause
            clauses.append("TARGET.HasJobStorage")
        if job.text("InteractiveJob") == "true":
            clauses.append("TARGET.HasSshd")
        if job.text("WantFTOnCheckpoint"):
            clauses.append("TARGET.HasSelfCheckpointTransfers")
        if job.value("JobUniverse") == Universe.STANDARD:
            clauses.append("TARGET.HasCheckpointing")
    if job.text("DeferralWindow"):
        clauses += (
            ["TARGET.HasJobDeferral", _START_TIME_IS_NEAR] if remote else [_START_TIME_IS_NEAR]
        )
    job.set("Requirements", Expression(" && ".join(clauses) or "true"))


def _platform(job: JobDraft, mentioned: set[str]) -> Iterator[str]:
    if job.value("JobUniverse") == Universe.JAVA:
        yield "TARGET.HasJava"
        return
    if capability := gangs.LAUNCHERS.get(job.string(gangs.LAUNCHER)):
        yield f"TARGET.{capability}"
    if "arch" not in mentioned or job.text(GLIBC):  # compiled packages suit one kind of processor
        yield f"(TARGET.Arch == {literal(job.setting(pool.ARCH))})"
    # Without an image, +WantDocker is only an attribute that some site's policy reads.
    has_image = job.text("DockerImage") or job.text("ContainerImage")
    needs = [has for want, has in _CAPABILITIES.items() if has_image and job.text(want) == "true"]
    yield from (f"TARGET.{capability}" for capability in needs)
    if not needs and mentioned.isdisjoint(_SYSTEM_NAMES):
        yield f"(TARGET.OpSys == {literal(job.setting(pool.OPSYS))})"


def _uses_storage(job: JobDraft) -> bool:
    """Whether it has something that an earlier release's startd would pass over in silence."""
    return any(map(job.text, _STORAGE_NAMES)) or "://" in job.string("TransferOutputRemaps")


def _exceeds(job: JobDraft, resource: str, floor: int) -> bool:
    """Whether the request is above `floor`, or could turn out to be."""
    request = job.value(f"Request{resource}")
    return request > floor if isinstance(request, int | float) else request is not None


def _resources(job: JobDraft, mentioned: set[str]) -> Iterator[str]:
    if job.text("RequestDisk") is None:
        yield "(TARGET.Disk >= DiskUsage)"
    for resource in ("Disk", "Memory"):
        if _exceeds(job, resource, 0):
            yield f"(TARGET.{resource} >= Request{resource})"
    if "cpus" not in mentioned and _exceeds(job, "Cpus", 1):
        yield "(TARGET.Cpus >= RequestCpus)"
    if "gpus" not in mentioned and _exceeds(job, "GPUs", 0):
        suitable = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs)"
        yield f"({suitable if job.text('RequireGPUs') else 'TARGET.GPUs'} >= RequestGPUs)"
    for resource in _custom_resources(job):
        if resource.lower() in mentioned or not _exceeds(job, resource, 0):
            continue
        if job.string(f"Request{resource}"):
            yield f"regexp(Request{resource}, TARGET.{resource})"
        else:
            yield f"(TARGET.{resource} >= Request{resource})"


def _custom_resources(job: JobDraft) -> list[str]:
    forced = [name[7:] for name in job.table.attributes.values() if name[:7].lower() == "request"]
    names = {name.lower(): name for name in [*forced, *job.table.resources.values()]}
    return [
        name
        for lower, name in sorted(names.items())
        # RequestedChroot and its like are not requests.
        if lower[:1].isalpha() and (not lower.startswith("ed") or name not in forced)
        if lower not in _STANDARD_RESOURCES
    ]


def _file_access(job: JobDraft, mentioned: set[str]) -> list[str]:
    mode = job.string("ShouldTransferFiles").upper()
    shared = [] if "filesystemdomain" in mentioned or mode == "YES" else [_SHARED_FILES]
    if mode == "NO":
        return shared
    if "hasfiletransfer" in mentioned:
        return []
    transfer = ["TARGET.HasFileTransfer"] + [
        f"stringListIMember({literal(scheme)}, TARGET.HasFileTransferPluginMethods)"
        for scheme in filter(None, job.string("WantTransferPluginMethods").split(","))
    ]
    if job.text("TransferPlugins"):
        transfer.append("TARGET.HasJobTransferPlugins")
    if job.text("WantTransferPluginMethods") or job.text("TransferPlugins"):
        shared = []  # a shared file system is no substitute
    either = [*shared, f"({' && '.join(transfer)})"]
    return [f"({' || '.join(either)})"] if shared else either
