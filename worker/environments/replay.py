"""Gives a replay its job's environment, from the archive in the user's cache."""

from pathlib import Path

from ...shared.agent.client import Agent
from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.environments.archive import archives_folder, unpack
from ...shared.errors import KunturError
from ...shared.job import python_environment as names
from ...shared.job.job_files import OWN_PREFIX
from ...shared.job.spooling import is_digest
from ..probes.pythons import installed_pythons
from .activation import activate


async def in_environment(launch: Launch, job: ClassAd, scratch: str, agent: Agent) -> Launch:
    digest, version = job.string(names.ARCHIVE), job.string(names.PYTHON)
    archive, root = archives_folder() / digest, Path(scratch, f"{OWN_PREFIX}environment")
    if not (is_digest(digest) and archive.is_file()):
        raise KunturError("The job's Python environment is no longer in your cache on this host.")
    python = installed_pythons().get(version, "")
    if version and not python:
        raise KunturError(f"The job's environment needs Python {version}, and this host has none.")
    try:
        root.parent.mkdir(0o700, parents=True, exist_ok=True)
        unpack(archive, root, job.integer(names.UNPACKED_MB), python)
    except (OSError, ValueError) as error:
        raise KunturError(f"Cannot unpack the job's Python environment: {error}") from None
    return await activate(launch, job, str(root), agent)
