"""The files that carry one cluster's calls to the workers, and their outcomes back."""

import os
import pickle
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ....shared.job.ids import JobId
from ....shared.submit import Description, SubmitError, keys
from ....shared.submit.description import macro_text
from ..errors import JobError
from ..submitting import value_text
from . import runner

Arguments = tuple[tuple[object, ...], dict[str, object]]

_RUNNER = "kuntur-runner.py"
_FUNCTION = "kuntur-function"
_ARGUMENTS = "kuntur-arguments"
_RESULT = "kuntur-result"
_STDERR = "kuntur-stderr"
_STDERR_BYTES = 2000
_SUBMIT_SYNTAX = re.compile(r'[,;="$\\\n]')
_OWN_FILES = "the executor needs it to carry calls and results"
_FAILS_ON_HOLD = "a held job fails its future and is removed"
_REFUSED = {
    "arguments": "pass arguments to the function",
    "shell": "the jobs run Python",
    "should_transfer_files": _OWN_FILES,
    "when_to_transfer_output": _OWN_FILES,
    "output_destination": _OWN_FILES,
    "hold": _FAILS_ON_HOLD,
    "periodic_release": _FAILS_ON_HOLD,
    "leave_in_queue": "the executor leaves no job behind",
}


class RemoteTraceback(Exception):  # noqa: N818
    """The `__cause__` of a job's exception, so that its frames are printed with the caller's."""


def checked_keys(given: Mapping[str, object]) -> dict[str, str]:
    """The user's submit keys, under their usual names."""
    checked = {}
    for name, value in given.items():
        usual = key.name if (key := keys.BY_NAME.get(name.lower())) else name
        if usual in _REFUSED:
            raise SubmitError(f"An executor cannot take {name}: {_REFUSED[usual]}.")
        if value is not None:
            checked[usual] = value_text(usual, value)
    return checked


class Parcel:
    def __init__(self, function: Callable[..., object], calls: Iterable[Arguments]) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="kuntur-"))
        self._procs: set[int] = set()
        try:
            self._pack(function, calls)
        except BaseException:
            self.discard()
            raise

    def description(self, user_keys: Mapping[str, str]) -> Description:
        folder = self._folder
        arguments = f"{_ARGUMENTS}.$(ProcId)"
        commands = {
            "executable": macro_text(sys.executable).replace("$", "$(DOLLAR)"),
            "transfer_executable": "false",
            "error": f"{folder}/{_STDERR}.$(ProcId)",
            **user_keys,
            "arguments": f"{_RUNNER} {_FUNCTION} {arguments} {_RESULT}",
            "should_transfer_files": "YES",
        }

        def extended(name: str, separator: str, *own: str) -> str:
            return separator.join(filter(None, [*own, user_keys.get(name, "").strip('"')]))

        inputs = (f"{folder}/{name}" for name in (_RUNNER, _FUNCTION, arguments))
        remaps = extended("transfer_output_remaps", ";", f"{_RESULT}={folder}/{_RESULT}.$(ProcId)")
        commands["transfer_input_files"] = extended("transfer_input_files", ",", *inputs)
        commands["transfer_output_files"] = extended("transfer_output_files", ",", _RESULT)
        commands["transfer_output_remaps"] = f'"{remaps}"'
        return Description.from_mapping(commands)._replace(queue=str(len(self._procs)))

    def outcome(self, job: JobId, ending: str) -> tuple[object, BaseException | None]:
        """The value or the exception of a job's call; `ending` is how its process ended."""
        try:
            with self._file(_RESULT, job.proc).open("rb") as stream:
                kind, trace, pickled = pickle.load(stream)
        except (OSError, EOFError):
            return None, self.failure(job, f"{ending} before its function returned")
        try:
            value = pickle.loads(pickled)
        except Exception as problem:
            kind, value = "failed", f"{kind} something that cannot be unpickled here: {problem!r}"
        if kind == "returned":
            return value, None
        error = value if kind == "raised" else JobError(job, value)
        if trace:
            error.__cause__ = RemoteTraceback(f"in job {job}\n{trace.rstrip()}")
        return None, error

    def failure(self, job: JobId, problem: str) -> JobError:
        try:
            with self._file(_STDERR, job.proc).open("rb") as stream:
                stream.seek(max(0, stream.seek(0, os.SEEK_END) - _STDERR_BYTES))
                stderr = stream.read().decode(errors="replace").strip()
        except OSError:
            stderr = ""
        return JobError(job, f"{problem}\nIts stderr ends:\n{stderr}" if stderr else problem)

    def forget(self, proc: int) -> None:
        """Delete a job's files, and with the last job's the folder."""
        for name in (_ARGUMENTS, _RESULT, _STDERR):
            self._file(name, proc).unlink(missing_ok=True)
        self._procs.discard(proc)
        if not self._procs:
            self.discard()

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _file(self, name: str, proc: int) -> Path:
        return self._folder / f"{name}.{proc}"

    def _pack(self, function: Callable[..., object], calls: Iterable[Arguments]) -> None:
        import cloudpickle  # type: ignore[import-untyped]

        if sign := _SUBMIT_SYNTAX.search(str(self._folder)):
            raise SubmitError(
                f"Files cannot be transferred from {self._folder.parent}, whose name has "
                f"{sign[0]!r} in it. Set TMPDIR to another folder."
            )
        shutil.copyfile(runner.__file__, self._folder / _RUNNER)
        with (self._folder / _FUNCTION).open("wb") as stream:
            pickle.dump(_own_search_path(), stream)
            cloudpickle.dump(function, stream)
        for proc, arguments in enumerate(calls):
            with self._file(_ARGUMENTS, proc).open("wb") as stream:
                cloudpickle.dump(arguments, stream)
            self._procs.add(proc)


def _own_search_path() -> list[str]:
    """What this program has on its path beyond Python's own, for workers that see those folders."""
    folders = (Path(entry).absolute() for entry in sys.path)
    return [
        str(folder)
        for folder in folders
        if not any(
            folder.is_relative_to(Path(root, "lib")) for root in (sys.prefix, sys.base_prefix)
        )
    ]
