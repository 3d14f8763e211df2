"""The files that carry one cluster's calls to the workers, and their outcomes back."""

import os
import pickle
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from ....shared.job.ids import JobId
from ....shared.submit import Description, SubmitError, keys
from ....shared.submit.description import macro_text
from ..errors import JobError
from ..submitting import value_text
from . import runner
from .pickles import SharedPieces

Series = Mapping[str, Iterable[bytes]]  # the pieces of each, by the name that `runner` knows

_RUNNER = "kuntur-runner.py"
_CALL = "kuntur-call"
_WRITTEN = "kuntur-written"
_RESULT = "kuntur-result"
_STDERR = "kuntur-stderr"
_STDERR_BYTES = 2000
_SUBMIT_SYNTAX = re.compile(r'[,;="$\\\n]')
_OWN_FILES = "the executor needs it to carry calls and results"
_FAILS_ON_HOLD = "a held job fails its future and is removed"
_OWN_PROCESS = "each job is a process of its own"
_REFUSED = {
    "arguments": "pass arguments to the function",
    "shell": "the jobs run Python",
    "should_transfer_files": _OWN_FILES,
    "when_to_transfer_output": _OWN_FILES,
    "output_destination": _OWN_FILES,
    "hold": _FAILS_ON_HOLD,
    "periodic_release": _FAILS_ON_HOLD,
    "leave_in_queue": "the executor leaves no job behind",
    "mp_context": _OWN_PROCESS,
    "max_tasks_per_child": _OWN_PROCESS,
    "thread_name_prefix": _OWN_PROCESS,
}
_EXIT_POLICY = frozenset({"max_retries", "retry_until", "success_exit_code", "on_exit_remove"})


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
    """The files of one cluster: what its jobs read, and what they return."""

    def __init__(
        self, shared: SharedPieces, code: Series, calls: Iterable[Iterable[bytes]]
    ) -> None:
        self._shared = shared
        self._folder = Path(tempfile.mkdtemp(prefix="kuntur-"))
        self._links: dict[int, list[Path]] = {}  # by job, the shared pieces that it needs
        try:
            self._pack(code, calls)
        except BaseException:
            self.discard()
            raise

    def description(self, user_keys: Mapping[str, str]) -> Description:
        folder = self._folder
        returns_all = "transfer_output_files" not in user_keys
        commands = {
            "executable": macro_text(sys.executable).replace("$", "$(DOLLAR)"),
            "transfer_executable": "false",
            "error": f"{folder}/{_STDERR}.$(ProcId)",
            # With a policy, a function that raises is not held for the files that it never wrote.
            **({} if _EXIT_POLICY & user_keys.keys() else {"on_exit_remove": "true"}),
            **user_keys,
            "arguments": f"{_RUNNER} {_CALL} {_RESULT} {_WRITTEN if returns_all else ''}",
            "should_transfer_files": "YES",
        }

        def extended(name: str, separator: str, *own: str) -> str:
            return separator.join(filter(None, [*own, user_keys.get(name, "").strip('"')]))

        inputs = [f"{folder}/{_RUNNER}", f"{folder}/$(ProcId)/{_CALL}"]
        outputs = [_RESULT, f"{_WRITTEN}/"] if returns_all else [_RESULT]
        remaps = extended("transfer_output_remaps", ";", f"{_RESULT}={folder}/{_RESULT}.$(ProcId)")
        commands["transfer_input_files"] = extended("transfer_input_files", ",", *inputs)
        commands["transfer_output_files"] = extended("transfer_output_files", ",", *outputs)
        commands["transfer_output_remaps"] = f'"{remaps}"'
        return Description.from_mapping(commands)._replace(queue=str(len(self._links)))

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
        for name in (_RESULT, _STDERR):
            self._file(name, proc).unlink(missing_ok=True)
        shutil.rmtree(self._folder / str(proc), ignore_errors=True)
        self._release(proc)
        if not self._links:
            self.discard()

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        for proc in list(self._links):
            self._release(proc)

    def _release(self, proc: int) -> None:
        for target in self._links.pop(proc, ()):
            self._shared.release(target)

    def _file(self, name: str, proc: int) -> Path:
        return self._folder / f"{name}.{proc}"

    def _pack(self, code: Series, calls: Iterable[Iterable[bytes]]) -> None:
        if sign := _SUBMIT_SYNTAX.search(str(self._folder)):
            raise SubmitError(
                f"Files cannot be transferred from {self._folder.parent}, whose name has "
                f"{sign[0]!r} in it. Set TMPDIR to another folder."
            )
        shutil.copyfile(runner.__file__, self._folder / _RUNNER)
        for proc, arguments in enumerate(calls):
            (folder := self._folder / str(proc) / _CALL).mkdir(parents=True)
            links = self._links[proc] = []
            for stem, pieces in {**code, "arguments": arguments}.items():
                for number, piece in enumerate(pieces):
                    if target := self._shared.write(folder / f"{stem}.{number}", piece):
                        links.append(target)
