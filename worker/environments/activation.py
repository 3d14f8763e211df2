"""Changes a job's launch so that it runs in an unpacked environment."""

import glob
import os
import re
import shutil

from ...shared.agent.client import Agent
from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.job.python_environment import PYTHON, is_python
from ...shared.system.blocking import in_own_thread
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
    named = job.string("Cmd")
    # In a thread, since a link in the environment may lead to a file system that hangs.
    python, command, has_scripts = await in_own_thread(
        lambda: (_command(root, "python"), _command(root, named), _has_scripts(root))
    )
    provided = python if python and is_python(named) else command
    if provided and not job.boolean("TransferExecutable", True):
        argv = [provided, *launch.argv[1:]]
    else:
        argv = [*await _interpreter(launch.argv[0], python, agent), *launch.argv]
    if has_scripts:
        argv = [shutil.which("bash") or "/bin/sh", "-c", _ACTIVATE, "activate", *argv]
    return launch._replace(argv=argv, env=env)


def _command(root: str, name: str) -> str:
    """Its path, or empty. A conda environment need not even have a Python."""
    return path if "/" not in name and os.path.lexists(path := f"{root}/bin/{name}") else ""


def _has_scripts(root: str) -> bool:
    return bool(glob.glob("etc/conda/activate.d/*.sh", root_dir=root))


async def _interpreter(path: str, python: str, agent: Agent) -> list[str]:
    """A Python script gets the environment's Python, whichever one its first line names."""
    try:
        start = await files_of(agent).use(FileOperation(path, lambda file: os.pread(file, 256, 0)))
    except OSError:  # starting it will say why
        return []
    line = start.decode("utf-8-sig", "replace").partition("\n")[0]
    if python and (shebang := _SHEBANG.match(line)):
        return [python, *shebang[2].split()] if is_python(shebang[1]) else []
    return [python] if python and path.endswith(".py") else []
