"""Whether Apptainer works here, learnt by running containers made of the host's own files."""

import os
import pwd
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import structlog

from .running import ProbeError, output_of

ISOLATION = ("--contain", "--ipc", "--cleanenv", "--no-eval")

# A setuid installation needs no user namespace; a root with fewer than all capabilities does.
_MODES: tuple[list[str], ...] = ([], ["--userns"])
_BORROWED = ("usr", "bin", "lib", "lib64")
_MOUNT_POINTS = ("dev", "etc", "proc", "sys", "tmp", "var/tmp")
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_MARKER = "/trial-image"

log = structlog.get_logger()


class Apptainer(NamedTuple):
    program: str
    options: list[str]
    version: str
    runs_sif: bool


def search_path(program: str) -> str:
    """An installation from conda-forge has its helpers beside it."""
    return f"{os.path.dirname(os.path.realpath(program))}:{_SYSTEM_PATH}"


async def probe_apptainer(program: str, options: Sequence[str], unprivileged: bool) -> Apptainer:
    """`unprivileged` has root try it as users will have to. Raises ProbeError if nothing runs."""
    with tempfile.TemporaryDirectory(prefix="kuntur-trial-", ignore_cleanup_errors=True) as folder:
        trial = _Trial(program, Path(folder), pwd.getpwnam("nobody") if unprivileged else None)
        version = (await trial.call("--version")).strip()
        working = await trial.working_options(options)
        return Apptainer(program, working, version, await trial.runs_sif(working))


class _Trial:
    def __init__(self, program: str, folder: Path, account: pwd.struct_passwd | None) -> None:
        self._program = program
        self._folder = folder
        self._account = account
        self._root = folder / "root"
        self._borrowed = [name for name in _BORROWED if os.path.isdir(f"/{name}")]
        for name in (*self._borrowed, *_MOUNT_POINTS):
            (self._root / name).mkdir(parents=True)
        (self._root / _MARKER[1:]).touch()
        if account:
            for path in (folder, *folder.rglob("*")):
                os.chown(path, account.pw_uid, account.pw_gid)

    async def call(self, *arguments: str) -> str:
        places = ("HOME", "TMPDIR", "APPTAINER_CACHEDIR", "APPTAINER_CONFIGDIR")
        env = {"PATH": search_path(self._program), **dict.fromkeys(places, str(self._folder))}
        return await output_of([self._program, "--silent", *arguments], env, self._account)

    async def working_options(self, options: Sequence[str]) -> list[str]:
        failures = []
        for mode in _MODES:
            try:
                await self._run(self._root, [*mode, *options])
            except ProbeError as error:
                failures.append(str(error))
            else:
                return [*mode, *options]
        raise ProbeError("; ".join(failures))

    async def runs_sif(self, options: Sequence[str]) -> bool:
        image = self._folder / "trial.sif"
        try:
            await self.call("build", str(image), str(self._root))
            await self._run(image, options)
        except ProbeError as error:
            log.warning("image_files_not_offered", error=str(error))
            return False
        return True

    async def _run(self, image: Path, options: Sequence[str]) -> None:
        binds = ",".join(f"/{name}:/{name}:ro" for name in self._borrowed)
        places = ["--bind", binds, "--home", f"{self._folder}:/tmp/home"]
        check = ["/bin/sh", "-c", f"test -e {_MARKER} && echo inside"]
        printed = await self.call("exec", *ISOLATION, *options, *places, str(image), *check)
        if "inside" not in printed.split():
            raise ProbeError(f"{self._program} did not run the trial container")
