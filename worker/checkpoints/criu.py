"""How CRIU and the keeper are called, and the files by which they speak to the starter."""

import json
import os
import re
import sys
from pathlib import Path

from ...shared.agent.types import Launch
from ...shared.transfer.job_files import OWN_PREFIX

# Where every job sees its scratch folder. On the host it is an empty folder.
VIEW = "/run/kuntur-sandbox"

# In the workshop.
IMAGE = f"{OWN_PREFIX}image"
PROGRAM = "criu"  # holds its path, for a later startd
RUNNING = "running"  # holds the id of the namespaces' first process
UNSTARTED = "unstarted"  # these two hold why
UNRESTORED = "unrestored"
_ORDERS = "orders.json"

# Above the ids that CRIU's own processes take during a restore.
_JOB_PID = 300
_KEEPER = str(Path(__file__).with_name("keeper.py"))
_OPTIONS = (
    "--no-default-config",
    "--file-locks",
    "--manage-cgroups=ignore",  # the job's cgroup is the new machine's affair
    "--cpu-cap=fpu,ins",  # the C library has chosen its routines by the first machine's processor
)
_ERROR = re.compile(r"Error \(.*?\): *(.+)")


def kept(launch: Launch, criu: str, scratch: str, workshop: str, *, restores: bool) -> Launch:
    """The launch of a keeper for the job that `launch` would have started."""

    def seen(text: str) -> str:
        return text.replace(scratch, VIEW)

    image = f"--images-dir={workshop}/{IMAGE}"
    orders = {
        "scratch": scratch,
        "view": VIEW,
        "pid": _JOB_PID,
        "argv": [*map(seen, launch.argv)],
        "env": {name: seen(text) for name, text in launch.env.items()},
        "streams": [*map(seen, (launch.stdin, launch.stdout, launch.stderr))],
        "restore": [criu, "restore", image, "--restore-detached", *_OPTIONS] if restores else None,
        **{mark: f"{workshop}/{mark}" for mark in (RUNNING, UNSTARTED, UNRESTORED)},
    }
    files = {_ORDERS: json.dumps(orders), PROGRAM: criu}
    return launch._replace(
        argv=[sys.executable, "-I", "-S", _KEEPER, f"{workshop}/{_ORDERS}"],
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        folders=[*launch.folders, workshop],
        files=[
            *launch.files,
            *((f"{workshop}/{n}", os.fsencode(text)) for n, text in files.items()),
        ],
    )


def dump_arguments(criu: str, first_process: int, workshop: str) -> list[str]:
    """For `nsenter`. From inside the job's namespaces, CRIU need not save the machine's mounts."""
    return [
        *(f"--target={first_process}", "--mount", "--pid", "--", criu, "dump"),
        *(f"--tree={_JOB_PID}", f"--images-dir={workshop}/{IMAGE}", "--leave-stopped", *_OPTIONS),
        "--ghost-limit=1G",  # files that are open but have no name, such as a program's temporaries
    ]


def complaint(output: str) -> str:
    """The first errors are the cause, and the rest its consequences."""
    return "; ".join(_ERROR.findall(output)[:2]) or output.strip()[-500:]
