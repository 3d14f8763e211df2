"""Jobs that name an image: Apptainer runs them inside it."""

import os
import re

from ...shared.agent.types import JobExit, Launch
from ...shared.classad import ClassAd, parse
from ...shared.config import Config
from ...shared.config.setting import words
from ...shared.config.settings import containment
from ...shared.config.settings import universes as settings
from ...shared.job import temporary
from ...shared.job.environment import job_environment
from ...shared.job.hold_codes import HoldCode
from ...shared.job.terms import CannotStartError
from ...shared.matching.devices import GPUS
from ...shared.transfer import job_files
from ...shared.transfer.access import Use, files_of
from ...shared.transfer.job_files import NULL, OWN_PREFIX
from ..probes.apptainer import ISOLATION, Apptainer, probe_apptainer, search_path
from .device_variables import own_devices
from .programs import find_program
from .universe import Run, Universe

_OWN_FAILURE = 255
_COMPLAINT = re.compile(r"(?:\x1b\[\d+m)?(?:FATAL|ERROR) *:")
_DECORATION = re.compile(r"\x1b\[\d+m|(?:FATAL|ERROR) *:")
_COMPLAINT_BYTES = 1000
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")


class Container(Universe):
    def __init__(self) -> None:
        self._apptainer: Apptainer | None = None

    def takes(self, job: ClassAd) -> bool:
        return "ContainerImage" in job or "DockerImage" in job

    async def probe(self, config: Config) -> dict[str, object]:
        if not (program := find_program(config, settings.SINGULARITY)):
            return {}
        unprivileged = os.geteuid() == 0 and config[containment.SHARED_POOL]
        options = config[settings.SINGULARITY_EXTRA_ARGUMENTS]
        found = self._apptainer = await probe_apptainer(program, options, unprivileged)
        # An image from a registry is converted to a SIF file before it runs.
        needing_sif = ("HasSIF", "HasDockerURL", "HasDocker") if found.runs_sif else ()
        offers = ("HasContainer", "HasSingularity", "HasSandboxImage", *needing_sif)
        return {**dict.fromkeys(offers, True), "SingularityVersion": found.version}

    def wrap(self, launch: Launch, run: Run, config: Config) -> Launch:
        if not (apptainer := self._apptainer):
            reason = "The machine cannot run containers"
            raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, reason)
        target = run.job.string("ContainerTargetDir") or config[settings.SINGULARITY_TARGET_DIR]
        target = job_files.beneath("/", target or run.scratch)

        def inside(path: str) -> str:
            is_moved = f"{path}/".startswith(f"{run.scratch}/")
            return target + path.removeprefix(run.scratch) if is_moved else path

        work = _work_folder(run)
        argv = [
            *(apptainer.program, "--silent", _action(run.job), *ISOLATION, *apptainer.options),
            *("--workdir", work, "--home", f"{run.scratch}:{target}", "--pwd", inside(launch.cwd)),
            *_binds(run, target, config),
            *(["--nv"] if own_devices(run.job, run.slot, GPUS) else []),
            *_network(run.job),
            _image(run),
            *map(inside, _program(run)),
            *launch.argv[1:],
        ]
        env = _outer_environment(apptainer, work)
        env |= {f"APPTAINERENV_{k}": inside(v) for k, v in _inner_environment(launch, run).items()}
        if temporary.is_too_long(inside(launch.env.get("TMPDIR", ""))):
            env |= {f"APPTAINERENV_{name}": "/tmp" for name in temporary.VARIABLES}
        folders = [*launch.folders, work]
        return launch._replace(argv=argv, env=env, folders=folders, stderr=_stderr(run))

    async def startup_failure(self, run: Run, ended: JobExit) -> str | None:
        """A job may exit with 255 too, but Apptainer's complaint is then not the first line."""
        if ended.code != _OWN_FAILURE:
            return None
        try:
            printed = await files_of(run.agent).use(Use(_stderr(run), _first_lines))
        except OSError:
            return None
        if not _COMPLAINT.match(printed):
            return None
        image = run.job.string("ContainerImage") or run.job.string("DockerImage")
        complaint = " ".join(_DECORATION.sub("", printed).split())
        return f"Failed to start the job in the image {image}: {complaint}"


def _first_lines(descriptor: int) -> str:
    return os.pread(descriptor, _COMPLAINT_BYTES, 0).decode(errors="replace")


def _work_folder(run: Run) -> str:
    """For the container's /tmp and /var/tmp, and for images that are fetched."""
    return f"{run.scratch}/{OWN_PREFIX}container"


def _stderr(run: Run) -> str:
    return f"{_work_folder(run)}/stderr" if run.layout.stderr == NULL else run.layout.stderr


def _action(job: ClassAd) -> str:
    """As under Docker, the docker universe hands the executable to the image's entry point."""
    keeps_entry = job.boolean("WantDocker") and not job.boolean("DockerOverrideEntrypoint")
    return "run" if keeps_entry or not job.string("Cmd") else "exec"


def _image(run: Run) -> str:
    job = run.job
    if not (image := job.string("ContainerImage")):
        return "docker://" + job.string("DockerImage").removeprefix("docker://")
    if source := job.string("ContainerImageFullPath").rstrip("/"):
        if run.layout.transfers:
            names = {entry.source: entry.name for entry in job_files.listed_inputs(job)}
            return job_files.beneath(run.scratch, names.get(source, image))
        image = source
    return image if job_files.is_url(image) else job_files.in_iwd(job, image)


def _program(run: Run) -> list[str]:
    """One that does not come from the submit host is looked for in the image."""
    if job_files.executable(run.job):
        return [run.layout.executable]
    return [command] if (command := run.job.string("Cmd")) else []


def _binds(run: Run, target: str, config: Config) -> list[str]:
    layout, options = run.layout, []
    if not layout.transfers:
        options += _mount(layout.folder, layout.folder)
        if job_files.executable(run.job) and not layout.executable.startswith(f"{layout.folder}/"):
            options += _mount(layout.executable, layout.executable)
    options += _mount(run.scratch, target)  # as the home alone, it would be hidden beneath /tmp
    if text := config[settings.SINGULARITY_BIND_EXPR]:
        listed = parse(text).evaluate(run.slot, run.job)
        for bind in words(listed) if isinstance(listed, str) else []:
            options += ["--bind", bind]
    return options


def _mount(source: str, destination: str) -> list[str]:
    """Unlike --bind, this takes any path, as a row of CSV."""
    fields = ("type=bind", f"source={source}", f"destination={destination}")
    return ["--mount", ",".join('"' + field.replace('"', '""') + '"' for field in fields)]


def _network(job: ClassAd) -> list[str]:
    kind = job.string("DockerNetworkType", "host").lower()
    return [] if kind == "host" else ["--net", f"--network={kind}"]


def _outer_environment(apptainer: Apptainer, work: str) -> dict[str, str]:
    """Apptainer's own. The job's variables stay out of it, as they would change what it does."""
    places = ("HOME", "TMPDIR", "APPTAINER_CACHEDIR", "APPTAINER_CONFIGDIR")
    return {
        **{name: value for name, value in os.environ.items() if name.lower() in _PROXIES},
        **dict.fromkeys(places, work),
        "PATH": search_path(apptainer.program),
    }


def _inner_environment(launch: Launch, run: Run) -> dict[str, str]:
    """HOME is the scratch folder, and PATH is the image's unless the job has its own."""
    left_out = {"HOME"} if "PATH" in job_environment(run.job) else {"HOME", "PATH"}
    return {
        name: value
        for name, value in launch.env.items()
        if name not in left_out and name.isascii() and name.isidentifier()
    }
