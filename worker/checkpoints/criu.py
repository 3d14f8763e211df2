"""The command lines of CRIU and of `criu_wrapper`, and the files in which the wrapper reports."""

import json
import os
import re
import sys
from pathlib import Path

from ...shared.agent.types import Launch
from ...shared.job.job_files import OWN_PREFIX

# Where every job sees its scratch folder. On the host it is an empty folder.
VIEW = "/run/kuntur-sandbox"

# The names of files in the checkpoint folder.
IMAGE = f"{OWN_PREFIX}image"
PROGRAM = "criu"  # holds its path, for a later startd
RUNNING = "running"  # holds the id of the namespaces' first process
UNSTARTED = "unstarted"  # these two hold the reason for a failure
UNRESTORED = "unrestored"
_SPEC = "spec.json"

# Above the ids that CRIU's own processes take during a restore.
_JOB_PID = 300
_WRAPPER = str(Path(__file__).with_name("criu_wrapper.py"))
_OPTIONS = (
    "--no-default-config",
    "--file-locks",
    "--manage-cgroups=ignore",  # the job's cgroup is up to the new machine
    "--cpu-cap=fpu,ins",  # the C library has chosen its routines by the first machine's processor
)
_ERROR = re.compile(r"Error \(.*?\): *(.+)")


def wrap_launch(launch: Launch, criu: str, scratch: str, folder: str, *, restores: bool) -> Launch:
    """A launch of the wrapper, which starts or restores the job that `launch` describes."""

    def in_view(text: str) -> str:
        return text.replace(scratch, VIEW)

    image = f"--images-dir={folder}/{IMAGE}"
    spec = {
        "scratch": scratch,
        "view": VIEW,
        "pid": _JOB_PID,
        "argv": [*map(in_view, launch.argv)],
        "env": {name: in_view(text) for name, text in launch.env.items()},
        "streams": [*map(in_view, (launch.stdin, launch.stdout, launch.stderr))],
        "restore": [criu, "restore", image, "--restore-detached", *_OPTIONS] if restores else None,
        **{mark: f"{folder}/{mark}" for mark in (RUNNING, UNSTARTED, UNRESTORED)},
    }
    files = {_SPEC: json.dumps(spec), PROGRAM: criu}
    return launch._replace(
        argv=[sys.executable, "-I", "-S", _WRAPPER, f"{folder}/{_SPEC}"],
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        folders=[*launch.folders, folder],
        files=[
            *launch.files,
            *((f"{folder}/{n}", os.fsencode(text)) for n, text in files.items()),
        ],
    )


def dump_arguments(criu: str, first_process: int, folder: str) -> list[str]:
    """Arguments of `nsenter`. Inside the job's namespaces, CRIU need not save the host's mounts."""
    return [
        *(f"--target={first_process}", "--mount", "--pid", "--", criu, "dump"),
        *(f"--tree={_JOB_PID}", f"--images-dir={folder}/{IMAGE}", "--leave-stopped", *_OPTIONS),
        "--ghost-limit=1G",  # files that are open but have no name, such as a program's temporaries
    ]


def error_summary(output: str) -> str:
    """CRIU's first errors, which are the cause. The rest are their consequences."""
    return "; ".join(_ERROR.findall(output)[:2]) or output.strip()[-500:]
