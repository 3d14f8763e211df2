"""The rules for `python_environment`, which is resolved and packed here. The client sends it."""

import os
import posixpath
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ...classad import literal
from ...config.settings import pool
from ...job import gangs
from ...job import python_environment as names
from ...job.status import Universe
from ...system.paths import local_path
from .. import keys
from ..draft import JobDraft
from ..values import SubmitError

if TYPE_CHECKING:
    from ...environments.cache import PackedEnvironment

_KEY = keys.PYTHON_ENVIRONMENT


def environment(job: JobDraft) -> None:
    if not (file := _file(job)):
        return
    universe = job.value("JobUniverse")
    if job.text("DockerImage") or job.text("ContainerImage"):
        raise job.error(_KEY, f"a container has its own software, so it takes no {_KEY.name}")
    if universe not in (Universe.VANILLA, Universe.PARALLEL) or job.text(gangs.LAUNCHER):
        raise job.error(_KEY, f"{_KEY.name} works only in the vanilla and parallel universes")
    job.set(names.FILE, file)
    if packed := _packed(job, file):
        job.set(names.DIGEST, packed.digest)
        job.set(names.ARCHIVE, packed.archive)
        job.set(names.ARCHIVE_BYTES, packed.archive_bytes)
        job.set(names.UNPACKED_MB, packed.megabytes)
        job.set(names.PYTHON, packed.built.python or None)
        job.set(names.GLIBC, packed.built.glibc or None)


def provides(job: JobDraft, executable: str, *, travels: bool) -> bool:
    """Whether the executable is the environment's Python, or another of its commands."""
    if not (file := job.string(names.FILE)):
        return False
    name, is_python = posixpath.basename(executable), names.is_python(executable)
    is_here = os.path.isfile(local_path(posixpath.join(job.submission.cwd, executable)))
    if not is_python and (name != executable or is_here or not travels):
        return False
    if (packed := _packed(job, file)) is None or name in packed.built.commands:
        return True
    pythons = [each for each in packed.built.commands if names.is_python(each)]
    hint = f", which has {max(pythons, key=len)}" if is_python and pythons else ""
    problem = f"{name} is neither a file here nor a command of the environment{hint}"
    raise job.error(keys.EXECUTABLE, problem)


def clauses(job: JobDraft) -> Iterator[str]:
    """What the environment needs of a machine, for `Requirements`."""
    if megabytes := job.text(names.UNPACKED_MB):
        yield f"(TARGET.{names.MACHINE_ROOM} >= {megabytes})"
    if python := job.string(names.PYTHON):
        yield f"stringListMember({literal(python)}, TARGET.{names.MACHINE_PYTHONS})"
    if glibc := job.string(names.GLIBC):
        yield f"versionGE(TARGET.{names.MACHINE_GLIBC}, {literal(glibc)})"


def _file(job: JobDraft) -> str:
    """It is looked for in the submit folder, as the executable is, and then in `initialdir`."""
    if not (name := (job[_KEY] or "").strip('"')):
        return ""
    path = posixpath.join(job.submission.cwd, name)
    if not os.path.exists(local_path(path)):
        path = posixpath.join(job.string("Iwd"), name)
    if not job.submission.options.dry_run and not os.path.isfile(local_path(path)):
        problem = "it is a folder" if os.path.isdir(local_path(path)) else "there is no such file"
        raise job.error(_KEY, f"cannot use {name} for {_KEY.name}: {problem}")
    return path


def _packed(job: JobDraft, file: str) -> "PackedEnvironment | None":
    """None in a dry run."""
    submission, options = job.submission, job.submission.options
    if options.dry_run or file in submission.environments:
        return submission.environments.get(file)
    if sys.platform == "win32":
        raise job.error(_KEY, "Windows cannot build an environment for Linux; submit from WSL")
    from ...config import exchange
    from ...environments import indexes
    from ...environments.building import Target
    from ...environments.cache import resolve
    from ...macros import MacroError

    config = submission.config
    python = config.lookup(exchange.HOST_PYTHON_VERSION) or exchange.PYTHON_VERSION
    target = Target(job.setting(pool.ARCH).lower(), python, not config.host, options.python_version)
    environ = {**(indexes.saved_for_dag(options.dag) if options.dag else {}), **options.environ}
    try:
        packed = resolve(Path(os.path.normpath(file)), Path(submission.cwd), target, environ)
    except MacroError as error:
        raise SubmitError(error.problem, error.location) from None
    submission.environments[file] = packed
    return packed
