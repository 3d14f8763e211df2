"""Changes a job's launch so that it runs in an unpacked environment."""

import os
import re
import shutil
from contextlib import suppress

from ...shared.agent.client import Agent
from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.job.python_environment import PYTHON, is_python
from ...shared.transfer.user_files import FileOperation, files_of

_SHEBANG = re.compile(r"#!\s*(?:\S*/env\s+(?:-S\s*)?)?(\S+)(.*)")
# Conda's packages set variables this way, such as where GDAL has its data.
_ACTIVATE = """
activate() { for each in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$each"; done; }
activate </dev/null >&2
exec "$@"
"""


async def activate(launch: Launch, job: ClassAd, root: str, agent: Agent) -> Launch:
    kind = "VIRTUAL_ENV" if job.string(PYTHON) else "CONDA_PREFIX"
    env = {k: v for k, v in launch.env.items() if k not in ("PYTHONHOME", "VIRTUAL_ENV")}
    env |= {kind: root, "PATH": f"{root}/bin:{env['PATH']}"}
    # Packages in the home folder are no part of it, and nothing is to be written into it.
    env |= {"PYTHONNOUSERSITE": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    argv = [*await _program(launch.argv[0], job, root, agent), *launch.argv[1:]]
    with suppress(OSError):
        if any(name.endswith(".sh") for name in os.listdir(f"{root}/etc/conda/activate.d")):
            argv = [shutil.which("bash") or "/bin/sh", "-c", _ACTIVATE, "activate", *argv]
    return launch._replace(argv=argv, env=env)


def _command(root: str, name: str) -> str:
    return path if os.path.lexists(path := f"{root}/bin/{name}") else ""


async def _program(path: str, job: ClassAd, root: str, agent: Agent) -> list[str]:
    """A Python script gets the environment's Python, whichever one its first line names."""
    named, python = job.string("Cmd"), _command(root, "python")  # conda's need not have one
    if not job.boolean("TransferExecutable", True):
        if python and is_python(named):
            return [python]
        if "/" not in named and (command := _command(root, named)):
            return [command]
    try:
        start = await files_of(agent).use(FileOperation(path, lambda file: os.pread(file, 256, 0)))
    except OSError:  # starting it will say why
        return [path]
    line = start.decode("utf-8-sig", "replace").partition("\n")[0]
    if python and (shebang := _SHEBANG.match(line)):
        return [python, *shebang[2].split(), path] if is_python(shebang[1]) else [path]
    return [python, path] if python and path.endswith(".py") else [path]
