"""Tests whether CRIU works on this machine. Its arguments are criu and an empty folder.

A shell counts into a file. It is saved, killed and restored in another folder, and must count on.
If not, this exits with the reason.
"""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from ...shared.agent.types import Launch
from . import criu
from .checkpoint_folder import find_system_program

_COUNTER = "n=0; while [ $n -lt 1200 ]; do n=$((n + 1)); echo $n; sleep 0.1; done"
_SECONDS = 45


def main(program: str, folder: Path) -> None:
    work, first, second = (folder / name for name in ("work", "first", "second"))
    (work / criu.IMAGE).mkdir(parents=True)
    first.mkdir()
    with _wrapped_counter(program, first, work, restores=False) as first_process:
        _wait_for(lambda: bool(_counted(first)), "the trial program did not start")
        arguments = criu.dump_arguments(program, first_process, str(work))
        command = [find_system_program("nsenter") or "nsenter", *arguments]
        dump = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
        if dump.returncode:
            summary = criu.error_summary(dump.stderr) or f"criu ended with {dump.returncode}"
            sys.exit(f"a trial dump failed: {summary}")
        shutil.copytree(first, second)
    before = len(_counted(second))
    with _wrapped_counter(program, second, work, restores=True):
        _wait_for(lambda: len(_counted(second)) > before, "the restored program did not go on")
    if (counted := _counted(second)) != list(range(1, len(counted) + 1)):
        sys.exit("the restored program did not go on where it had been")


@contextlib.contextmanager
def _wrapped_counter(program: str, scratch: Path, work: Path, *, restores: bool) -> Iterator[int]:
    """Run the shell, and give the namespaces' first process, whose end kills all the others."""
    job = Launch("", ["/bin/sh", "-c", _COUNTER], {}, "", stdout=f"{scratch}/count")
    launch = criu.wrap_launch(job, program, str(scratch), str(work), restores=restores)
    for path, content in launch.files:
        Path(path).write_bytes(content)
    running = work / criu.RUNNING
    running.unlink(missing_ok=True)
    with subprocess.Popen(launch.argv, env=launch.env) as wrapper:
        try:
            _wait_for(lambda: bool(_numbers(running) or wrapper.poll()), "the trial hung")
            for mark, step in ((criu.UNSTARTED, "start"), (criu.UNRESTORED, "restore")):
                if (work / mark).exists():
                    summary = criu.error_summary((work / mark).read_text(errors="replace"))
                    sys.exit(f"a trial {step} failed: {summary}")
            yield _numbers(running)[0]
        finally:
            with contextlib.suppress(psutil.Error):
                for child in (
                    psutil.Process(wrapper.pid).children() if wrapper.poll() is None else ()
                ):
                    child.kill()


def _counted(scratch: Path) -> list[int]:
    return _numbers(scratch / "count")


def _numbers(file: Path) -> list[int]:
    return [*map(int, file.read_text().split())] if file.exists() else []


def _wait_for(condition: Callable[[], bool], otherwise: str) -> None:
    deadline = time.monotonic() + _SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(otherwise)
        time.sleep(0.02)


if __name__ == "__main__":
    try:
        main(sys.argv[1], Path(sys.argv[2]))
    except OSError as error:
        sys.exit(str(error))
