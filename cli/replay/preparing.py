"""From a job to a folder that is ready for it, and the launch that a machine would make."""

import os
import tempfile
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ...shared.agent.client import Agent, Agents
from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.directory import own_account
from ...shared.errors import KunturError
from ...shared.job import temporary
from ...shared.job.launch import launch_environment
from ...shared.job.status import Universe
from ...shared.matching.devices import further_resources
from ...shared.matching.fit import RESOURCES
from ...shared.protocol.reports import Start
from ...shared.transfer import job_files
from ...worker.probes.running import ProbeError
from ...worker.staging import Layout, StagingNote
from ...worker.staging.layout import lay_out, needs_transfer
from ...worker.starter.assignment import Assignment, Claim, Note
from ...worker.starter.launch import make_launch
from ...worker.starter.terms import terms_of
from ...worker.universes.container import Container
from ...worker.universes.device_variables import device_variables, own_devices
from ...worker.universes.java import Java
from ...worker.universes.universe import Run
from ...worker.universes.universe import Universe as Wrapper
from ..selecting import job_id
from .inputs import copy_inputs, fetch_inputs, list_inputs
from .original import Original, Warn
from .shared_folder import OWN_FOLDER, SharedFolder

_ON_SUBMIT_HOST = (Universe.LOCAL, Universe.SCHEDULER)


class Wishes(NamedTuple):
    folder: str | None
    copy_limit_mib: int


class Prepared(NamedTuple):
    launch: Launch
    environment: dict[str, str]  # the job's own, where the launch has a container runtime's


async def prepare(original: Original, wishes: Wishes, config: Config, warn: Warn) -> Prepared:
    wrapper = await _wrapper(original.job, config)
    with tempfile.TemporaryDirectory(prefix="kuntur-") as place:
        agents = Agents(Path(place))
        try:
            agent = agents.for_user(own_account())
            runs_here = original.job.integer("JobUniverse") in _ON_SUBMIT_HOST
            transfers = needs_transfer(original.job, original.slot) and not runs_here
            run, launch = await (_on_copies if transfers else _in_place)(
                agent, original, wishes, warn
            )
        finally:
            await agents.shutdown()
    environment = {**launch.env, **device_variables(run.job, run.slot, config)}
    # A machine leads a long one through a link, but nothing would keep a link for the script.
    if temporary.is_too_long(environment.get("TMPDIR", "")):
        environment |= dict.fromkeys(temporary.VARIABLES, "/tmp")
    launch = launch._replace(env=environment)
    if wrapper:
        launch = wrapper.wrap(launch, run, config)
    _furnish(launch)
    return Prepared(launch, environment)


def _furnish(launch: Launch) -> None:
    for folder in launch.folders:
        os.makedirs(folder, 0o700, exist_ok=True)
    for path, content in launch.files:
        Path(path).write_bytes(content)


async def _wrapper(job: ClassAd, config: Config) -> Wrapper | None:
    """A job of the standard universe needs none, as it is not saved."""
    for universe, need in ((Java(), "a JVM (JAVA)"), (Container(), "Apptainer (SINGULARITY)")):
        if universe.takes(job):
            try:
                if await universe.probe(config):
                    return universe
                lack = "has none"
            except ProbeError as error:
                lack = f"cannot use its own: {error}"
            raise KunturError(f"Job {job_id(job)} needs {need}, and this host {lack}.")
    return None


async def _on_copies(
    agent: Agent, original: Original, wishes: Wishes, warn: Warn
) -> tuple[Run, Launch]:
    job, slot = original.job, original.slot
    found = await list_inputs(agent, original, warn)
    folder = _new_folder(job, wishes.folder)
    copy_inputs(found, job, folder, warn)
    await fetch_inputs(agent, job, folder, warn)
    run = Run(job, slot, lay_out(job, slot, folder), folder, agent)
    launch = _launch(run)
    if any(job_files.in_iwd(job, "") + "/" in word for word in launch.argv[1:]):
        warn("The job's arguments lead into its real submit folder, which it can write to.")
    return run, launch


async def _in_place(
    agent: Agent, original: Original, wishes: Wishes, warn: Warn
) -> tuple[Run, Launch]:
    job, slot = original.job, original.slot
    folder = _apart(job, _new_folder(job, wishes.folder))
    scratch, shared = f"{folder}/{OWN_FOLDER}/scratch", SharedFolder(original, folder, warn)
    shared.copy(wishes.copy_limit_mib)
    _, *paths = lay_out(ClassAd({"ShouldTransferFiles": '"NO"'}, job), slot, scratch)
    run = Run(job, slot, Layout(False, *(shared.place(str(p)) for p in paths)), scratch, agent)
    launch = _launch(run)
    program, *words = launch.argv
    arguments = list(map(shared.argument, words))
    if arguments != words:
        warn("Paths in the job's arguments are changed, to lead to copies of its files.")
    # The folder may well lie inside the submit folder.
    env = {k: v if v.startswith(folder) else shared.inside(v) for k, v in launch.env.items()}
    return run, launch._replace(argv=[program, *arguments], env=env)


def _launch(run: Run) -> Launch:
    job, slot, scratch, user = run.job, run.slot, run.scratch, run.agent.user
    name, resources = slot.string("Name"), {each: slot.integer(each) for each in RESOURCES}
    devices = {each: tuple(own_devices(job, slot, each)) for each in further_resources(slot)}
    assignment = Assignment("", 0, Claim(name, 0, 0, 0, resources, 0, devices), scratch)
    note = Note(assignment, job.attributes(), Start(0, name, scratch, resources), StagingNote())
    launch = make_launch(note, job, slot, terms_of(job, slot), run.layout, user)
    if job.integer("JobUniverse") not in _ON_SUBMIT_HOST:
        return launch
    return launch._replace(env=launch_environment(job, user=user, scratch=scratch, cwd=launch.cwd))


def _apart(job: ClassAd, folder: str) -> str:
    """Beside the submit folder, the program's own ../results would be the real one."""
    real = Path(job.string("Iwd", "/")).resolve()
    is_beside = Path(folder).parent == real.parent
    return _new_folder(job, f"{folder}/{real.name}") if is_beside else folder


def _new_folder(job: ClassAd, chosen: str | None) -> str:
    """Private, as it holds the job's environment."""
    stem = f"replay-{job_id(job)}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    folder = os.path.realpath(chosen or next(n for n in names if not os.path.lexists(n)))
    if os.path.exists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise KunturError(f"{folder} exists, and is not an empty folder. Choose another --dir.")
    real = (job_files.in_iwd(job, job.string(name)) for name in ("Iwd", "Out", "Err", "UserLog"))
    if any(Path(path).resolve().is_relative_to(folder) for path in real):
        raise KunturError(f"The job's real files go to {folder}. Choose another --dir.")
    os.makedirs(folder, 0o700, exist_ok=True)
    os.mkdir(f"{folder}/{OWN_FOLDER}", 0o700)
    return folder
