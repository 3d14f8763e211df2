"""Rules for the universe, and for the keys that belong to a single one."""

import os

from ...config.settings import submit as settings
from ...job import gangs
from ...job.status import Universe
from .. import keys
from ..draft import JobDraft
from ..values import url_scheme

ON_SUBMIT_HOST = (Universe.LOCAL, Universe.SCHEDULER)

_UNIVERSES = {
    "vanilla": Universe.VANILLA,
    "standard": Universe.STANDARD,
    "local": Universe.LOCAL,
    "scheduler": Universe.SCHEDULER,
    "java": Universe.JAVA,
    "parallel": Universe.PARALLEL,
    **dict.fromkeys(gangs.LAUNCHERS, Universe.PARALLEL),
    "docker": Universe.VANILLA,
    "container": Universe.VANILLA,
}
_BY_NUMBER = {str(number.value): number.name.lower() for number in Universe}
_INTERACTIVE = (Universe.VANILLA, Universe.JAVA)
_ABSENT = ("grid", "globus", "vm")
_REGISTRIES = ("docker", "oras", "library", "shub")
_SHARED_IMAGES = ("/cvmfs/",)


def _name(job: JobDraft) -> str:
    name = (job[keys.UNIVERSE] or job.setting(settings.DEFAULT_UNIVERSE)).lower()
    return _BY_NUMBER.get(name, name)


def universe(job: JobDraft) -> None:
    name = _name(job)
    if name in _ABSENT:
        raise job.error(keys.UNIVERSE, f"the {name} universe is not available; try vanilla")
    if name not in _UNIVERSES:
        known = ", ".join(_UNIVERSES)
        raise job.error(keys.UNIVERSE, f"universe = {job[keys.UNIVERSE] or name}: expected {known}")
    if job.text("InteractiveJob") == "true" and _UNIVERSES[name] not in _INTERACTIVE:
        raise job.error(keys.UNIVERSE, f"an interactive job cannot be of the {name} universe")
    job.set("JobUniverse", _UNIVERSES[name].value)


def hosts(job: JobDraft) -> None:
    count = 1
    if job.value("JobUniverse") == Universe.PARALLEL:
        count = job[keys.MACHINE_COUNT] or 0
        if not count:
            raise job.error(keys.UNIVERSE, f"the {_name(job)} universe needs machine_count")
        if count > gangs.MAX_NODES:
            raise job.error(keys.MACHINE_COUNT, f"machine_count can be at most {gangs.MAX_NODES}")
        if job[keys.CHECKPOINT_EXIT_CODE] is not None:
            problem = "a parallel job cannot use checkpoint_exit_code"
            raise job.error(keys.CHECKPOINT_EXIT_CODE, problem)
        if job[keys.WHEN_TO_TRANSFER] == "ON_EXIT_OR_EVICT":
            job.warn(keys.WHEN_TO_TRANSFER, "ON_EXIT_OR_EVICT acts as ON_EXIT in a parallel job")
        if _name(job) in gangs.LAUNCHERS:
            job.set(gangs.LAUNCHER, _name(job))
    job.set("MinHosts", count)
    job.set("MaxHosts", count)


def java(job: JobDraft) -> None:
    if job.value("JobUniverse") != Universe.JAVA:
        return
    if not job[keys.ARGUMENTS]:
        raise job.error(keys.UNIVERSE, "a Java job's arguments must start with the main class name")
    if options := job[keys.JAVA_VM_ARGUMENTS]:
        quoted, text = options
        job.set("JavaVMArguments" if quoted else "JavaVMArgs", text)


def container(job: JobDraft) -> None:
    name, docker, image = _name(job), job[keys.DOCKER_IMAGE], job[keys.CONTAINER_IMAGE]
    if docker and image:
        raise job.error(keys.CONTAINER_IMAGE, "give docker_image or container_image, not both")
    if name == "standard" and (docker or image):
        raise job.error(keys.UNIVERSE, "a container cannot be saved by the standard universe")
    if (name == "docker" and not docker) or (name == "container" and not (docker or image)):
        raise job.error(keys.UNIVERSE, f"the {name} universe needs {name}_image")
    if (docker or image) and name in ("java", "local", "scheduler", *gangs.LAUNCHERS):
        key = keys.DOCKER_IMAGE if docker else keys.CONTAINER_IMAGE
        raise job.error(key, f"{key.name} cannot be used in the {name} universe")
    job.set("DockerImage", docker)
    if name == "docker":
        job.set("WantDocker", True)
    elif docker or image:
        job.set("WantContainer", True)
        is_docker = not image or url_scheme(image) == "docker"
        kind = (
            "DockerImage" if is_docker else "SIF" if image and ".sif" in image else "SandboxImage"
        )
        job.set(f"Want{kind}", True)
    if image:
        sent = url_scheme(image) not in _REGISTRIES and not image.startswith(_SHARED_IMAGES)
        if sent and job.value("TransferContainer") is not False:
            job.set("ContainerImageFullPath", image)
            image = os.path.basename(image.rstrip("/"))
        job.set("ContainerImage", image)
