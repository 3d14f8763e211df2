"""Fills a replay's folder, and builds the launch that a machine would make for the job."""

import contextlib
import math
import os
import re
import shutil
import stat
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ...shared.agent.client import Agent, Agents
from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.client.job_ads import job_id
from ...shared.client.text import join_names
from ...shared.config import Config
from ...shared.errors import KunturError
from ...shared.job import job_files, python_environment, tmpdir
from ...shared.job.arguments import job_arguments
from ...shared.job.credentials import sources, with_credentials
from ...shared.job.job_files import NULL, OWN_PREFIX, ListedFile
from ...shared.job.launch import launch_environment
from ...shared.job.status import Universe
from ...shared.matching.fit import RESOURCES, custom_resources
from ...shared.protocol.reports import Start
from ...shared.system.accounts import own_account
from ...shared.transfer.errors import TransferError
from ...shared.transfer.tree import TransferItem, expand
from ...shared.transfer.user_files import files_of
from ..probes.programs import ProbeError
from ..staging.helpers import HelperProcess
from ..staging.layout import STREAMED_STDIN, FileLayout, file_layout, needs_transfer
from ..staging.plugins import Plugins
from ..staging.staging import StagingState
from ..staging.urls import UrlTransfer, as_owner
from ..starter.launch import AdoptionRecord, Assignment, Claim, job_traits, make_launch
from ..universes.container import Container
from ..universes.device_variables import device_variables, own_devices
from ..universes.java import Java
from ..universes.wrapper import PlacedJob, UniverseWrapper
from .original import OriginalJob, Warn, changed_at, warn_of_changes

OWN_FOLDER = f"{OWN_PREFIX}replay"  # in the replay's folder, which it marks as one

_FILES_PER_MIB = 20
_MIN_FILES = 100


class SubmitFolderCopy:
    """A replay's copy of the job's submit folder."""

    def __init__(self, original: OriginalJob, folder: str, warn: Warn) -> None:
        self._original = original
        self._job = original.job
        self._iwd = self._path("")
        self._folder = folder
        self._warn = warn
        if self._iwd == "/":
            raise KunturError("The job runs in /, which cannot be copied for a replay.")
        spellings = "|".join(map(re.escape, {self._iwd, os.path.realpath(self._iwd)}))
        self._mention = re.compile(rf"(?<![^\s=:,;'\"<>])(?:{spellings})(?![^/\s:,;'\"])")

    def copy(self, limit_mib: int) -> None:
        """Copy all that the job names, and as much of the rest as the limit allows, top down."""
        job, warn = self._job, self._warn
        declared = [job.string("Cmd"), job.string("In") or NULL]
        declared += [entry.source for entry in job_files.listed_inputs(job) + job_files.jars(job)]
        paths = [self._path(path) for path in declared if path not in ("", NULL)]
        if gone := [path for path in paths if not os.path.exists(path)]:
            warn(f"An input is gone, and is left out: {join_names(gone)}")
        named = [self._path(_value(word)) for word in job_arguments(job)]
        wanted = {*paths, *named}
        for path in wanted:
            if self._mention.match(path) and os.path.isfile(path):
                self._copy_file(path, self.redirect(path))
        warn_of_changes([*paths, *filter(os.path.isfile, named)], self._original, warn)
        self._copy_rest(wanted, limit_mib)

    def _copy_rest(self, copied: set[str], limit_mib: int) -> None:
        room, files = limit_mib * 2**20, max(limit_mib * _FILES_PER_MIB, _MIN_FILES)
        left_out, changes = [], {}
        for path, status in self._walk(copied):
            if (files := files - 1) < 0:
                left_out.append(f"all from {path} on")
                break
            if stat.S_ISDIR(status.st_mode):
                os.makedirs(self.redirect(path), exist_ok=True)
            elif status.st_size > room:
                left_out.append(path)
            elif self._copy_file(path, self.redirect(path)):
                room -= status.st_size
                changes[path] = status.st_ctime
        if left_out:
            self._warn(f"Left out, as --copy-limit is {limit_mib}: {join_names(left_out)}")
        # Which of these are inputs nobody has said, but a person's edits tend to come last.
        started = self._original.started or math.inf
        newer = sorted((p for p in changes if changes[p] > started), key=lambda p: -changes[p])
        if names := [os.path.relpath(path, self._iwd) for path in newer]:
            self._warn(
                f"Made or changed in the submit folder since the job began: {join_names(names)}"
            )

    def redirect(self, text: str) -> str:
        """Make each path into the submit folder lead into the copy."""
        return self._mention.sub(lambda _: self._folder, text)

    def path_in_copy(self, path: str) -> str:
        """Where the replay finds a file that it only reads."""
        return self.redirect(self._path(path))

    def redirect_argument(self, word: str) -> str:
        """Redirect one argument. A file elsewhere that the job may write gets a stand-in too."""
        value = _value(word)
        path = self._path(value)
        if not value.startswith(("/", "../")) or self._mention.match(path):
            absolute = word.removesuffix(value) + path if value.startswith("../") else word
            return self.redirect(absolute)
        if self._may_be_output(path):
            stand_in = f"{self._folder}/{OWN_FOLDER}/elsewhere{path}"
            os.makedirs(os.path.dirname(stand_in), exist_ok=True)
            if os.path.exists(path):
                self._copy_file(path, stand_in)
            return word.removesuffix(value) + stand_in
        if os.path.isdir(path) and os.access(path, os.W_OK):
            self._warn(f"The job's arguments name the real folder {path}, which it can write to.")
        return word if value.startswith("/") else word.removesuffix(value) + path

    def _path(self, name: str) -> str:
        """An absolute path without `..`, which would mean something else in the copy."""
        path = job_files.in_iwd(self._job, name)
        head, up, tail = f"{path}/".rpartition("/../")
        return job_files.beneath(os.path.realpath(head + up), tail) if up else path

    def _may_be_output(self, path: str) -> bool:
        if not os.path.exists(path):
            return os.path.dirname(path) != "/" and os.access(os.path.dirname(path), os.W_OK)
        is_recent = changed_at(path) >= self._job.integer("QDate")
        return is_recent and os.path.isfile(path) and os.access(path, os.W_OK)

    def _walk(self, copied: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
        """Walk the folder, following links: writing through one would reach the real file."""
        records = (self._job.string(name) for name in ("Out", "Err", "UserLog", "DAGManNodesLog"))
        skipped = {*copied, *map(self._path, filter(None, records))}
        waiting = deque[tuple[str, tuple[str, ...]]]([(self._iwd, (os.path.realpath(self._iwd),))])
        while waiting:
            folder, above = waiting.popleft()
            for path, status in _entries(folder):
                if stat.S_ISREG(status.st_mode) and path not in skipped:
                    yield path, status
                elif stat.S_ISDIR(status.st_mode) and not os.path.exists(f"{path}/{OWN_FOLDER}"):
                    real = os.path.realpath(path)
                    if not any(f"{each}/".startswith(f"{real}/") for each in above):
                        waiting.append((path, (*above, real)))
                        yield path, status

    def _copy_file(self, source: str, target: str) -> bool:
        try:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.copy2(source, target)
        except (FileNotFoundError, PermissionError) as error:
            self._warn(f"A file is gone or unreadable, and is left out: {error}")
            return False
        return True


def _value(word: str) -> str:
    """The value of `--option=value` or `name=value`; else the word itself."""
    return word if word.startswith(("/", "../")) else word.partition("=")[2] or word


def _entries(folder: str) -> list[tuple[str, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError):
        for name in sorted(os.listdir(folder)):
            with contextlib.suppress(OSError):
                found.append((path := os.path.join(folder, name), os.stat(path)))
    return found


_ON_SUBMIT_HOST = (Universe.LOCAL, Universe.SCHEDULER)


class PreparedReplay(NamedTuple):
    """A replay whose folder is ready."""

    launch: Launch
    environment: dict[str, str]  # the job's own, where the launch has a container runtime's


async def prepare(
    original: OriginalJob, folder: str | None, copy_limit_mib: int, config: Config, warn: Warn
) -> PreparedReplay:
    """Prepare a replay in `folder`, or in a new folder that is named after the job."""
    if remote := original.job.string("RemoteIwd"):
        raise KunturError(
            f"Job {job_id(original.job)} works in its remote_initialdir, {remote}, where a replay "
            "could overwrite its results."
        )
    wrapper = await _wrapper(original.job, config)
    with tempfile.TemporaryDirectory(prefix="kuntur-") as place:
        agents = Agents(Path(place))
        try:
            agent = agents.for_user(own_account())
            runs_here = original.job.integer("JobUniverse") in _ON_SUBMIT_HOST
            transfers = needs_transfer(original.job, original.slot) and not runs_here
            if transfers:
                run, launch = await _with_transfer(agent, original, folder, warn)
            else:
                run, launch = _without_transfer(agent, original, folder, copy_limit_mib, warn)
            if python_environment.ARCHIVE in run.job:
                from ..environments.replay import in_environment

                launch = await in_environment(launch, run.job, run.scratch, agent)
        finally:
            await agents.shutdown()
    environment = {**launch.env, **device_variables(run.job, run.slot, config)}
    environment = with_credentials(environment, sources(run.job))
    # A machine shortens a long TMPDIR with a link, but nothing would keep one for the script.
    if tmpdir.is_too_long(environment.get("TMPDIR", "")):
        environment |= dict.fromkeys(tmpdir.TMPDIR_VARIABLES, "/tmp")
    launch = launch._replace(env=environment)
    if wrapper:
        launch = wrapper.wrap(launch, run, config)
    _write_launch_files(launch)
    return PreparedReplay(launch, environment)


def _write_launch_files(launch: Launch) -> None:
    for folder in launch.folders:
        os.makedirs(folder, 0o700, exist_ok=True)
    for path, content in launch.files:
        Path(path).write_bytes(content)


async def _wrapper(job: ClassAd, config: Config) -> UniverseWrapper | None:
    """The job's universe, probed. The standard universe needs none, as a replay is not saved."""
    for universe, need in ((Java(), "a JVM (JAVA)"), (Container(), "Apptainer (SINGULARITY)")):
        if universe.handles(job):
            try:
                if await universe.probe(config):
                    return universe
                lack = "has none"
            except ProbeError as error:
                lack = f"cannot use its own: {error}"
            raise KunturError(f"Job {job_id(job)} needs {need}, and this host {lack}.")
    return None


async def _with_transfer(
    agent: Agent, original: OriginalJob, chosen: str | None, warn: Warn
) -> tuple[PlacedJob, Launch]:
    job, slot = original.job, original.slot
    found = await _list_inputs(agent, original, warn)
    folder = _new_folder(job, chosen)
    _copy_inputs(found, job, folder, warn)
    await _fetch_urls(agent, job, slot, folder, warn)
    run = PlacedJob(job, slot, file_layout(job, slot, folder), folder, agent)
    launch = _launch(run)
    if any(job_files.in_iwd(job, "") + "/" in word for word in launch.argv[1:]):
        warn("The job's arguments lead into its real submit folder, which it can write to.")
    return run, launch


def _without_transfer(
    agent: Agent, original: OriginalJob, chosen: str | None, copy_limit_mib: int, warn: Warn
) -> tuple[PlacedJob, Launch]:
    job, slot = original.job, original.slot
    folder = _away_from_submit_folder(job, _new_folder(job, chosen))
    scratch, shared = f"{folder}/{OWN_FOLDER}/scratch", SubmitFolderCopy(original, folder, warn)
    shared.copy(copy_limit_mib)
    _, *paths = file_layout(ClassAd({"ShouldTransferFiles": '"NO"'}, job), slot, scratch)
    layout = FileLayout(False, *(shared.path_in_copy(str(path)) for path in paths))
    run = PlacedJob(job, slot, layout, scratch, agent)
    launch = _launch(run)
    program, *words = launch.argv
    arguments = list(map(shared.redirect_argument, words))
    if arguments != words:
        warn("Paths in the job's arguments are changed, to lead to copies of its files.")
    # The folder may well lie inside the submit folder.
    env = {k: v if v.startswith(folder) else shared.redirect(v) for k, v in launch.env.items()}
    return run, launch._replace(argv=[program, *arguments], env=env)


def _launch(run: PlacedJob) -> Launch:
    job, slot, scratch, user = run.job, run.slot, run.scratch, run.agent.user
    name, resources = slot.string("Name"), {each: slot.integer(each) for each in RESOURCES}
    devices = {each: tuple(own_devices(job, slot, each)) for each in custom_resources(slot)}
    assignment = Assignment("", 0, Claim(name, 0, 0, 0, resources, 0, devices), scratch)
    record = AdoptionRecord(
        assignment, job.attributes(), Start(0, name, scratch, resources), StagingState()
    )
    launch = make_launch(record, job, slot, job_traits(job, slot), run.layout, user)
    if job.integer("JobUniverse") not in _ON_SUBMIT_HOST:
        return launch
    return launch._replace(env=launch_environment(job, user=user, scratch=scratch, cwd=launch.cwd))


def _away_from_submit_folder(job: ClassAd, folder: str) -> str:
    """Go one level down if beside the submit folder, where ../results would be the real one."""
    real = Path(job.string("Iwd", "/")).resolve()
    is_beside = Path(folder).parent == real.parent
    return _new_folder(job, f"{folder}/{real.name}") if is_beside else folder


def _new_folder(job: ClassAd, chosen: str | None) -> str:
    """Make the replay's folder. It is private, as it holds the job's environment."""
    stem = f"replay-{job_id(job)}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    folder = os.path.realpath(chosen or next(n for n in names if not os.path.lexists(n)))
    if os.path.exists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise KunturError(f"{folder} exists, and is not an empty folder. Choose another --dir.")
    named = ("Iwd", job_files.OUTPUT_DIRECTORY, "Out", "Err", "UserLog")
    real = (job_files.in_iwd(job, job.string(name)) for name in named)
    if any(Path(path).resolve().is_relative_to(folder) for path in real):
        raise KunturError(f"The job's real files go to {folder}. Choose another --dir.")
    os.makedirs(folder, 0o700, exist_ok=True)
    os.mkdir(f"{folder}/{OWN_FOLDER}", 0o700)
    return folder


def _input_entries(job: ClassAd) -> list[ListedFile]:
    """The job's inputs. Streamed stdin comes as a whole file."""
    stdin = job_files.stdin(job) if job_files.streams_stdin(job) else None
    streamed = [ListedFile(stdin.source, STREAMED_STDIN)] if stdin else []
    return [*job_files.inputs(job), *streamed]


async def _list_inputs(agent: Agent, original: OriginalJob, warn: Warn) -> list[TransferItem]:
    job = original.job
    entries = [entry for entry in _input_entries(job) if not job_files.is_url(entry.source)]
    found, failures = await expand(files_of(agent), job_files.in_iwd(job, ""), entries, {})
    for failure in failures:
        warn(f"An input is gone or unreadable, and is left out: {failure}")
    # A folder's own time tells of what has been taken out of it.
    folders = [job_files.in_iwd(job, entry.source) for entry in entries if not entry.name]
    warn_of_changes([*(item.path for item in found), *folders], original, warn)
    return found


def _copy_inputs(found: Iterable[TransferItem], job: ClassAd, folder: str, warn: Warn) -> None:
    executable = job_files.executable(job)
    for item in found:
        target = os.path.join(folder, item.name)
        try:
            if item.link:
                os.symlink(item.link, target)
            elif item.folder:
                os.makedirs(target, item.mode | 0o700, exist_ok=True)
            else:
                shutil.copyfile(item.path, target)
                is_executable = executable and item.name == executable.name
                os.chmod(target, 0o755 if is_executable else item.mode)
        except (FileNotFoundError, PermissionError) as error:
            warn(f"An input is gone or unreadable, and is left out: {error}")


async def _fetch_urls(agent: Agent, job: ClassAd, slot: ClassAd, folder: str, warn: Warn) -> None:
    files, helper = files_of(agent), HelperProcess(agent, "urls", "replay", 0, folder)
    transfer = UrlTransfer(files, Plugins(files, helper, job, slot, folder), job, as_owner(job))
    for entry in (each for each in _input_entries(job) if job_files.is_url(each.source)):
        try:
            await transfer.fetch_inputs([entry], folder, int(time.time()))
            warn(f"{entry.name} was fetched afresh, and may have changed since the job ran.")
        except TransferError as error:
            warn(f"An input is gone or unreadable, and is left out: {error}")
