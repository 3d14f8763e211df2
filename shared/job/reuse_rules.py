"""What in a job's ad decides its result, and which jobs have inputs that cannot be known."""

import re

from ..classad import UNDEFINED, ClassAd
from ..classad.ad import load
from ..quoting import QuotingError
from . import chirp, credentials, job_files, python_environment, reuse, spooling, urls
from .arguments import job_arguments, job_environment
from .job_files import NULL, OUTPUT_DIRECTORY, STREAM_SUFFIXES, in_iwd, in_output_folder
from .output_names import is_device
from .status import Universe

_SHELL = "/bin/sh"
_MAX_NAMED_PATHS = 32

# These count by their values.
_VALUES = (
    *("JobUniverse", "JobSuccessExitCode", "TransferPlugins"),
    *(python_environment.DIGEST, python_environment.PYTHON),
    *("JavaVMArguments", "JavaVMArgs", "SuccessCheckpointExitCode", "TransferCheckpoint"),
    *("DockerImage", "ContainerImage", "ContainerTargetDir", "DockerOverrideEntrypoint"),
    *("DockerNetworkType", "WantDocker", "WantContainer", "PreserveRelativePaths"),
)
# All that this module's answers depend on, but for the job's custom attributes.
NAMES = (
    *_VALUES,
    *spooling.INPUT_NAMES,
    *("Arguments", "Args", "Environment", "Env", "StreamIn", "RemoteIwd", "DeferralWindow"),
    *("Out", "TransferOut", "Err", "TransferErr", "TransferOutput", "TransferOutputRemaps"),
    *("ContainerImageFullPath", "WantIOProxy", "WantRemoteUpdates", "InteractiveJob"),
    *(OUTPUT_DIRECTORY, urls.OUTPUT_DESTINATION, urls.SECRETS, urls.ENDPOINT, urls.REGION),
    *(credentials.PROXY.attribute, credentials.TOKEN.attribute),
    *(spooling.SPOOLS_OUTPUTS, reuse.REUSE_RESULTS, reuse.CUSTOM_NAMES),
)

# These variables tell one login or terminal from the next, and `getenv = true` copies them.
_OF_A_LOGIN = re.compile(
    r"_|SHLVL|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|WINDOWID|WINDOW|STY|TMUX|TMUX_PANE|GPG_TTY"
    r"|KRB5CCNAME|DBUS_SESSION_BUS_ADDRESS|SESSION_MANAGER|INVOCATION_ID|JOURNAL_STREAM|MOTD_SHOWN"
    r"|SYSTEMD_EXEC_PID|SECURITYSESSIONID|I?TERM_SESSION_ID|WT_SESSION|WSL_INTEROP"
    r"|SSH_(CLIENT|CONNECTION|TTY|AUTH_SOCK|AGENT_PID)"
    r"|(XDG_SESSION|GNOME_TERMINAL|KONSOLE|KITTY|VSCODE)_\w+"
)
_ABSOLUTE_PATH = re.compile(r"(?<![\w./~$)}*\]])/(?!/)[^\s\0'\"`;:,|&<>()]+")
_WHOLE_WORD_PATH = re.compile(r"(?:[\w-]*=)?(/[^\0]+)")


def deciding_names(job: ClassAd) -> list[str]:
    return [*NAMES, *_custom_names(job)]


def definition(job: ClassAd) -> list[object]:
    """All but the inputs' bytes that decides what the job returns, as plain data.

    Where its files lie on the submit host is left out, since the job does not see that.
    """
    program, stdin = job_files.executable(job), job_files.stdin(job)
    listed, streams = job_files.listed_outputs(job), job_files.returned_streams(job)
    return [
        {name: text for name in _VALUES if (text := _text(job, name))},
        {name.lower(): _text(job, name) for name in _custom_names(job)},
        ["sent", program.name] if program else ["there", job.string("Cmd")],
        job_arguments(job),
        {k: v for k, v in job_environment(job).items() if not _OF_A_LOGIN.fullmatch(k)},
        stdin and stdin.name,
        [jar.name for jar in job_files.jars(job)],
        listed if listed is None else sorted(listed),
        sorted(job_files.remapped_outputs(job).items()),
        [sorted(streams), len(set(streams.values()))],
        _inputs_among_outputs(job),
    ]


def _inputs_among_outputs(job: ClassAd) -> list[object]:
    """A listed output that is an unchanged input returns only if it would land somewhere new."""
    tops = {entry.name.partition("/")[0] for entry in job_files.listed_outputs(job) or ()}
    shared: list[object] = [
        [entry.name, in_iwd(job, entry.source) == in_output_folder(job, entry.name)]
        for entry in job_files.inputs(job)
        if tops and (not entry.name or "" in tops or entry.name.partition("/")[0] in tops)
    ]
    remaps = job.string("TransferOutputRemaps") if shared else ""
    return shared + sorted(job_files.parse_remaps(remaps))


def named_paths(job: ClassAd) -> list[str]:
    """The absolute paths in the job's arguments that it does not list as inputs."""
    found: list[str] = []
    for word in job_arguments(job):
        if "/" in word:
            whole = _WHOLE_WORD_PATH.fullmatch(word)
            found += [*_ABSOLUTE_PATH.findall(word), *(whole.groups() if whole else ())]
    if not found:
        return []
    listed, iwd = spooling.input_paths(job), in_iwd(job, "")
    return [
        path
        for path in dict.fromkeys(job_files.beneath("/", path) for path in found)
        if not (path in listed or is_device(path) or path.startswith(("/proc/", "/sys/")))
        and not f"{iwd}/".startswith(f"{path.rstrip('/')}/")  # outputs and logs arrive there
    ]


def reuse_obstacle(job: ClassAd) -> str:
    """Why no result can be saved or reused for the job; empty if one can."""
    if job.integer("JobUniverse") in (Universe.LOCAL, Universe.SCHEDULER):
        return "a job of the local or scheduler universe runs in place, where it may read any file"
    if job_files.transfer_mode(job) != "YES":
        return "without should_transfer_files = YES it runs in place, where it may read any file"
    if problem := _common_obstacle(job, deciding_names(job)):
        return problem
    image = job.string("ContainerImage") or job.string("DockerImage")
    if image and not (job.string("ContainerImageFullPath") or "@sha256:" in image):
        return f"the image {image[:200]} may change. Name it by its digest, or send it as a file"
    if not (job_files.executable(job) or image or _is_provided(job)):
        return "with transfer_executable = false its program is a file of the machine's"
    if problem := _obstacle_in_streams(job):
        return problem
    if job.string("RemoteIwd"):
        return "it runs in its remote_initialdir, where it may read any file"
    if chirp.wants_proxy(job):
        return "it may read and write with condor_chirp"
    if credentials.sources(job):
        return "with its proxy or token it may read and write data that it does not list"
    try:
        job_environment(job)
        has_too_many = len(named_paths(job)) > _MAX_NAMED_PATHS
    except QuotingError as error:
        return str(error)
    return f"its arguments name over {_MAX_NAMED_PATHS} unlisted files" if has_too_many else ""


def dataflow_obstacle(job: ClassAd) -> str:
    """Why the times of the job's files can never say that it is up to date; empty if they can."""
    listed = job_files.listed_outputs(job)
    if not listed or job_files.transfer_mode(job) == "NO":
        return "it names no outputs in transfer_output_files"
    if not all(entry.name for entry in listed):
        return "it returns a folder's contents, whose names are not known"
    if spooling.spools_outputs(job):
        return "its outputs are on another computer. reuse_results works from there"
    if urls.url_inputs(job):
        return "an input is a URL, whose time is not known"
    outputs = ["TransferOutput", "TransferOutputRemaps", OUTPUT_DIRECTORY]
    return _common_obstacle(job, [*spooling.INPUT_NAMES, *outputs])


def _common_obstacle(job: ClassAd, names: list[str]) -> str:
    if job.integer("JobUniverse") == Universe.PARALLEL:
        return "it is a parallel job"
    if job.boolean("InteractiveJob"):
        return "it is interactive"
    if _text(job, "DeferralWindow"):  # which each deferred or cron job has
        return "it is to start at a set time"
    if urls.sends_outputs_to_urls(job):
        return "it sends outputs to a URL"
    for name in names:
        if text := _text(job, name):
            if "$$(" in text:
                return f"its {name} has $$(), which only a machine fills in"
            if name in NAMES and load(text).constant in (None, UNDEFINED):
                return f"its {name} is a formula"
    return ""


def _is_provided(job: ClassAd) -> bool:
    """Whether a program that does not travel is the shell, or its Python environment's."""
    program = job.string("Cmd")
    is_command = "/" not in program or python_environment.is_python(program)
    return program == _SHELL or (is_command and bool(job.string(python_environment.DIGEST)))


def _obstacle_in_streams(job: ClassAd) -> str:
    if job_files.streams_stdin(job):
        return "with stream_input it reads its input as that grows"
    if job.string("In") not in ("", NULL) and not job_files.stdin(job):
        return "with transfer_input = false its input is a file of the machine's"
    returned = job_files.returned_streams(job)
    for stream, suffix in STREAM_SUFFIXES.items():
        if job.string(suffix) not in ("", NULL) and stream not in returned:
            return f"its {stream} stays on the machine"
    return ""


def _custom_names(job: ClassAd) -> list[str]:
    return job.string(reuse.CUSTOM_NAMES).replace(",", " ").split()


def _text(job: ClassAd, name: str) -> str | None:
    text = job.text(name)
    return None if text == "undefined" else text
