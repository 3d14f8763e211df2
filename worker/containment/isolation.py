"""Decides which folders a shared pool's job has private copies of, and what it still sees there."""

import contextlib
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import structlog

from ...shared.agent.process.namespaces import Namespaces
from ...shared.agent.types import Isolation, Launch
from ...shared.classad import ClassAd, parse
from ...shared.config import Config
from ...shared.config.setting import words
from ...shared.config.settings import pool
from ...shared.config.settings import starter as settings
from ...shared.job.tmpdir import private_mount_folder
from ..universes.wrapper import PlacedJob

_SHARED_MEMORY = "/dev/shm"
# Through these a job could have cron or at run a command later, outside its limits. Under a slot
# user, that command would reach the files of another person's job.
_SPOOLS = ("/var/spool/cron", "/var/spool/at")
_PATH = re.compile(r"""/[^\s:;,='"]+""")

log = structlog.get_logger()


class Isolator:
    """Gives each job of a shared pool its own temporary folders, shared memory and IPC."""

    def __init__(self, config: Config) -> None:
        self._is_shared = config[settings.SHARED_POOL]
        self.obstacle = _try_namespaces() if self._is_shared else ""
        if self.obstacle:
            log.warning("jobs_share_tmp", reason=self.obstacle)
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._setting = config[settings.MOUNT_UNDER_SCRATCH]
        self._in_memory = _SHARED_MEMORY if config[settings.MOUNT_PRIVATE_DEV_SHM] else ""
        _folders.cache_clear()
        self._hidden = _folders(",".join(_SPOOLS))
        # A job may run Kuntur's own programs.
        own = (config[pool.RUN], sys.prefix, sys.base_prefix, Path(__file__).parents[2])
        self._kuntur_paths = [os.path.realpath(str(each)) for each in own]

    def isolate(self, launch: Launch, plain: Launch, run: PlacedJob) -> Launch:
        """Add private mounts to `launch`. `plain` is the launch before a universe wrapped it."""
        if self.obstacle or not self._is_shared:
            return launch
        job, in_memory = run.job, _folders(self._in_memory)
        on_disk = [each for each in _folders(self._listed(job, run.slot)) if each not in in_memory]
        sources = [private_mount_folder(run.scratch, each) for each in on_disk]
        replaced = [*zip(on_disk, sources, strict=True), *((each, "") for each in in_memory)]
        prefixes = tuple(folder for folder, _ in replaced)
        needed = {plain.cwd, plain.argv[0], launch.argv[0], *_inputs_in_place(run)} - {run.scratch}
        # These are real paths, so the agent need not look at those that lie elsewhere.
        needed.update(p for p in (run.scratch, *self._kuntur_paths) if p.startswith(prefixes))
        outputs = [path.strip() for path in job.string("TransferOutput").split(",")]
        # A tmpfs of its own would be gone before its outputs are sent.
        needed.update(each for each in in_memory if any(p.startswith(f"{each}/") for p in outputs))
        texts = [job.string("Iwd"), *plain.argv, *plain.env.values(), *launch.argv]
        texts += map(os.path.dirname, outputs)
        isolation = Isolation(replaced, self._hidden, list(needed), _paths_in(texts, prefixes))
        return launch._replace(folders=[*launch.folders, *sources], isolation=isolation)

    def _listed(self, job: ClassAd, slot: ClassAd) -> str:
        if settings.is_folder_list(self._setting):
            return self._setting
        value = parse(self._setting).evaluate(job, slot)
        return value if isinstance(value, str) else settings.MOUNT_UNDER_SCRATCH.default


@lru_cache(maxsize=16)
def _folders(listed: str) -> list[str]:
    """The listed folders that exist, by their real paths, without any that lies in another."""
    found = {os.path.realpath(word) for word in words(listed) if word.startswith("/")}
    found = set(filter(os.path.isdir, found - {"/"}))
    return sorted(each for each in found if found.isdisjoint(map(str, Path(each).parents)))


def _inputs_in_place(run: PlacedJob) -> list[str]:
    """The files that the job names in its description, and reads where they are."""
    job = run.job
    paths = [job.string("ContainerImage")]
    if not run.layout.transfers:
        paths.append(job.string("ContainerImageFullPath"))
        paths += f"{job.string('TransferInput')},{job.string('JarFiles')}".split(",")
    return [path for path in map(str.strip, paths) if path.startswith("/")]


def _paths_in(texts: list[str], prefixes: tuple[str, ...]) -> list[str]:
    """The texts themselves, and what may be paths in them, as in `--data=/tmp/x` or PATH."""
    joined = "\n".join(texts)
    if not any(prefix in joined for prefix in prefixes):
        return []
    return [path for path in {*texts, *_PATH.findall(joined)} if path.startswith(prefixes)]


def _try_namespaces() -> str:
    """Why jobs can have no namespaces here, as in most containers. Empty if they can."""
    try:
        with contextlib.closing(Namespaces()) as namespaces, ThreadPoolExecutor(1) as thread:
            thread.submit(namespaces.check).result()
    except OSError as error:
        return str(error)
    return ""
