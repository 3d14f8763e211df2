"""The container and docker universes: Apptainer runs the job inside its image.

A machine offers them once it has run a test container, made of the host's own files.
"""

import os
import pwd
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import structlog

from ...shared.agent.types import JobExit, Launch
from ...shared.classad import ClassAd, parse
from ...shared.config import Config
from ...shared.config.setting import words
from ...shared.config.settings import starter
from ...shared.config.settings import universes as settings
from ...shared.job import chirp, job_files, tmpdir
from ...shared.job.arguments import job_environment
from ...shared.job.job_files import NULL, OWN_PREFIX
from ...shared.job.launch import commands_folder
from ...shared.matching.fit import GPUS
from ...shared.transfer.user_files import FileOperation, files_of
from ..probes.programs import ProbeError, find_program, run_probe
from .chirp_mounts import chirp_mounts
from .device_variables import own_devices
from .wrapper import PlacedJob, UniverseWrapper, launch_error

_ISOLATION = ("--contain", "--ipc", "--cleanenv", "--no-eval")

# A setuid installation needs no user namespace; a root with fewer than all capabilities does.
_MODES: tuple[list[str], ...] = ([], ["--userns"])
_HOST_FOLDERS = ("usr", "bin", "lib", "lib64")
_MOUNT_POINTS = ("dev", "etc", "proc", "sys", "tmp", "var/tmp")
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_MARKER = "/trial-image"
_APPTAINER_FAILED = 255
_ERROR_LINE = re.compile(r"(?:\x1b\[\d+m)?(?:FATAL|ERROR) *:")
_DECORATION = re.compile(r"\x1b\[\d+m|(?:FATAL|ERROR) *:")
_ERROR_BYTES = 1000
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")

log = structlog.get_logger()


class Apptainer(NamedTuple):
    """An installation that has been seen to work, and the options that it needs."""

    program: str
    options: list[str]
    version: str
    runs_sif: bool


def _apptainer_environment(program: str, folder: str) -> dict[str, str]:
    """Variables that keep all of Apptainer's own files in `folder`."""
    places = ("HOME", "TMPDIR", "APPTAINER_CACHEDIR", "APPTAINER_CONFIGDIR")
    return {"PATH": search_path(program), **dict.fromkeys(places, folder)}


def search_path(program: str) -> str:
    """The PATH to run it with. An installation from conda-forge has its helpers beside it."""
    return f"{os.path.dirname(os.path.realpath(program))}:{_SYSTEM_PATH}"


async def _probe_apptainer(program: str, options: Sequence[str], unprivileged: bool) -> Apptainer:
    """Run the tests, as nobody if `unprivileged`. Raises ProbeError if no container runs."""
    with tempfile.TemporaryDirectory(prefix="kuntur-trial-", ignore_cleanup_errors=True) as folder:
        account = pwd.getpwnam("nobody") if unprivileged else None
        test = _ApptainerTest(program, Path(folder), account)
        version = (await test.call("--version")).strip()
        working = await test.working_options(options)
        return Apptainer(program, working, version, await test.runs_sif(working))


class _ApptainerTest:
    """Builds a small image in a temporary folder, and runs it."""

    def __init__(self, program: str, folder: Path, account: pwd.struct_passwd | None) -> None:
        self._program = program
        self._folder = folder
        self._account = account
        self._root = folder / "root"
        self._host_folders = [name for name in _HOST_FOLDERS if os.path.isdir(f"/{name}")]
        for name in (*self._host_folders, *_MOUNT_POINTS):
            (self._root / name).mkdir(parents=True)
        (self._root / _MARKER[1:]).touch()
        if account:
            for path in (folder, *folder.rglob("*")):
                os.chown(path, account.pw_uid, account.pw_gid)

    async def call(self, *arguments: str) -> str:
        env = _apptainer_environment(self._program, str(self._folder))
        return await run_probe([self._program, "--silent", *arguments], env, self._account)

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
        binds = ",".join(f"/{name}:/{name}:ro" for name in self._host_folders)
        places = ["--bind", binds, "--home", f"{self._folder}:/tmp/home"]
        check = ["/bin/sh", "-c", f"test -e {_MARKER} && echo inside"]
        printed = await self.call("exec", *_ISOLATION, *options, *places, str(image), *check)
        if "inside" not in printed.split():
            raise ProbeError(f"{self._program} did not run the trial container")


class Container(UniverseWrapper):
    """Runs a job that names an image with `apptainer exec` or `run`."""

    def __init__(self) -> None:
        self._apptainer: Apptainer | None = None

    def handles(self, job: ClassAd) -> bool:
        return "ContainerImage" in job or "DockerImage" in job

    async def probe(self, config: Config) -> dict[str, object]:
        if not (program := find_program(config, settings.SINGULARITY)):
            return {}
        unprivileged = os.geteuid() == 0 and config[starter.SHARED_POOL]
        options = config[settings.SINGULARITY_EXTRA_ARGUMENTS]
        found = self._apptainer = await _probe_apptainer(program, options, unprivileged)
        # An image from a registry is converted to a SIF file before it runs.
        needing_sif = ("HasSIF", "HasDockerURL", "HasDocker") if found.runs_sif else ()
        offers = ("HasContainer", "HasSingularity", "HasSandboxImage", *needing_sif)
        return {**dict.fromkeys(offers, True), "SingularityVersion": found.version}

    def wrap(self, launch: Launch, run: PlacedJob, config: Config) -> Launch:
        if not (apptainer := self._apptainer):
            raise launch_error("The machine cannot run containers")
        target = run.job.string("ContainerTargetDir") or config[settings.SINGULARITY_TARGET_DIR]
        target = job_files.beneath("/", target or run.scratch)

        def inside(path: str) -> str:
            is_moved = f"{path}/".startswith(f"{run.scratch}/")
            return target + path.removeprefix(run.scratch) if is_moved else path

        work = _work_folder(run)
        container = [
            *(*_ISOLATION, *apptainer.options),
            *("--workdir", work, "--home", f"{run.scratch}:{target}", "--pwd", inside(launch.cwd)),
            *_binds(run, target, config),
            *(["--nv"] if own_devices(run.job, run.slot, GPUS) else []),
            *_network(run.job),
            _image(run),
        ]
        command = [*map(inside, _program(run)), *launch.argv[1:]]
        argv = [apptainer.program, "--silent", _action(run.job), *container, *command]
        prefix = [apptainer.program, "--silent", "exec", *container]
        env = _outer_environment(apptainer, work)
        env |= {f"APPTAINERENV_{k}": inside(v) for k, v in _inner_environment(launch, run).items()}
        if tmpdir.is_too_long(inside(launch.env.get("TMPDIR", ""))):
            env |= {f"APPTAINERENV_{name}": "/tmp" for name in tmpdir.TMPDIR_VARIABLES}
        if chirp.wants_proxy(run.job) and "APPTAINERENV_PATH" not in env:
            env["APPTAINERENV_APPEND_PATH"] = commands_folder()
        folders = [*launch.folders, work]
        return launch._replace(
            argv=argv, env=env, folders=folders, stderr=_stderr(run), shell_prefix=prefix
        )

    async def startup_failure(self, run: PlacedJob, ended: JobExit) -> str | None:
        """Apptainer's error. A job may exit with 255 too, but without that first line."""
        if ended.code != _APPTAINER_FAILED:
            return None
        try:
            printed = await files_of(run.agent).use(FileOperation(_stderr(run), _first_lines))
        except OSError:
            return None
        if not _ERROR_LINE.match(printed):
            return None
        image = run.job.string("ContainerImage") or run.job.string("DockerImage")
        message = " ".join(_DECORATION.sub("", printed).split())
        return f"Failed to start the job in the image {image}: {message}"


def _first_lines(descriptor: int) -> str:
    return os.pread(descriptor, _ERROR_BYTES, 0).decode(errors="replace")


def _work_folder(run: PlacedJob) -> str:
    """For the container's /tmp and /var/tmp, and for images that are fetched."""
    return f"{run.scratch}/{OWN_PREFIX}container"


def _stderr(run: PlacedJob) -> str:
    return f"{_work_folder(run)}/stderr" if run.layout.stderr == NULL else run.layout.stderr


def _action(job: ClassAd) -> str:
    """As under Docker, the docker universe hands the executable to the image's entry point."""
    keeps_entry = job.boolean("WantDocker") and not job.boolean("DockerOverrideEntrypoint")
    return "run" if keeps_entry or not job.string("Cmd") else "exec"


def _image(run: PlacedJob) -> str:
    job = run.job
    if not (image := job.string("ContainerImage")):
        return "docker://" + job.string("DockerImage").removeprefix("docker://")
    if source := job.string("ContainerImageFullPath").rstrip("/"):
        if run.layout.transfers:
            names = {entry.source: entry.name for entry in job_files.listed_inputs(job)}
            return job_files.beneath(run.scratch, names.get(source, image))
        image = source
    return image if job_files.is_url(image) else job_files.in_iwd(job, image)


def _program(run: PlacedJob) -> list[str]:
    """The job's executable. One that does not come from the submit host is found in the image."""
    if job_files.executable(run.job):
        return [run.layout.executable]
    return [command] if (command := run.job.string("Cmd")) else []


def _binds(run: PlacedJob, target: str, config: Config) -> list[str]:
    layout, options = run.layout, []
    if not layout.transfers:
        options += _mount(layout.folder, layout.folder)
        if job_files.executable(run.job) and not layout.executable.startswith(f"{layout.folder}/"):
            options += _mount(layout.executable, layout.executable)
    if (cwd := run.job.string("RemoteIwd")).startswith("/"):
        options += _mount(cwd, cwd)
    options += _mount(run.scratch, target)  # as the home alone, it would be hidden beneath /tmp
    for source, destination in chirp_mounts() if chirp.wants_proxy(run.job) else ():
        options += _mount(source, destination, "ro")
    if text := config[settings.SINGULARITY_BIND_EXPR]:
        listed = parse(text).evaluate(run.slot, run.job)
        for bind in words(listed) if isinstance(listed, str) else []:
            options += ["--bind", bind]
    return options


def _mount(source: str, destination: str, *flags: str) -> list[str]:
    """Options for a bind mount. Unlike --bind, --mount takes any path, as a row of CSV."""
    fields = ("type=bind", f"source={source}", f"destination={destination}", *flags)
    return ["--mount", ",".join('"' + field.replace('"', '""') + '"' for field in fields)]


def _network(job: ClassAd) -> list[str]:
    kind = job.string("DockerNetworkType", "host").lower()
    return [] if kind == "host" else ["--net", f"--network={kind}"]


def _outer_environment(apptainer: Apptainer, work: str) -> dict[str, str]:
    """Apptainer's own. The job's variables stay out of it, as they would change what it does."""
    proxies = {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}
    return proxies | _apptainer_environment(apptainer.program, work)


def _inner_environment(launch: Launch, run: PlacedJob) -> dict[str, str]:
    """HOME is the scratch folder, and PATH is the image's unless the job has its own."""
    left_out = {"HOME"} if "PATH" in job_environment(run.job) else {"HOME", "PATH"}
    return {
        name: value
        for name, value in launch.env.items()
        if name not in left_out and name.isascii() and name.isidentifier()
    }
