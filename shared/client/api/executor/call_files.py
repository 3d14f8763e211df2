"""The files that carry an executor's calls to the workers, and their outcomes back.

Calls are pickled in pieces, so that an argument which many of them share is stored once. The
program's own modules go along, so that a call runs the code that it was submitted with.
"""

import io
import os
import pickle
import re
import shutil
import sys
import sysconfig
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType
from typing import Any

from ....config import Config, exchange
from ....job.ids import JobId
from ....submit import Description, SubmitError, keys
from ....submit.description import macro_text
from ..jobs import JobError
from ..submission import value_text
from . import runner

_SHARED_BYTES = 2**15  # a smaller piece is not worth a file
_FEW_ENTRIES = 32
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


class PiecePickler:
    """Pickles a value as a series: each of its large parts, and last the value itself.

    The series has one memo, so objects that the parts share are still shared after loading.
    """

    def __init__(self) -> None:
        self._previous: set[int] = set()  # the ids of the last value's parts

    def pieces(self, value: tuple[object, ...]) -> Iterator[bytes]:
        import cloudpickle  # type: ignore[import-untyped]

        parts = _parts(value)
        # A part's bytes depend on what comes before it, so those that repeat come first.
        order = sorted(parts, key=lambda key: key not in self._previous)
        self._previous = set(parts)
        stream = io.BytesIO()
        pickler = cloudpickle.Pickler(stream)
        for part in (*(parts[key] for key in order), value):
            start = stream.tell()
            pickler.dump(part)
            if stream.tell() - start >= _SHARED_BYTES:
                written = stream.getvalue()
                stream.seek(0)
                stream.truncate()
                yield from filter(None, (written[:start], written[start:]))
        if stream.tell():
            yield stream.getvalue()


def _parts(value: tuple[object, ...]) -> dict[int, object]:
    """What lies inside the value's members and their small containers, by id."""
    parts: dict[int, object] = {}
    seen = set()
    pending: list[tuple[Any, bool]] = [(member, True) for member in reversed(value)]
    while pending:
        each, is_member = pending.pop()
        if id(each) in seen or each is None or type(each) in (bool, int, float):
            continue
        seen.add(id(each))
        if type(each) in (tuple, list, dict) and (is_member or len(each) <= _FEW_ENTRIES):
            entries = each.values() if type(each) is dict else each
            pending += [(entry, False) for entry in reversed(entries)]
        else:
            parts[id(each)] = each
    return parts


class SharedPieces:
    """One executor's large pieces, each in one file for as long as a call links to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folder: Path | None = None
        self._links: Counter[Path] = Counter()

    def write(self, path: Path, piece: bytes) -> Path | None:
        """Put the piece at `path`. If that is now a link, return its target, to be released."""
        from blake3 import blake3

        if len(piece) < _SHARED_BYTES:
            path.write_bytes(piece)
            return None
        name = blake3(piece).hexdigest()
        with self._lock:
            self._folder = self._folder or Path(tempfile.mkdtemp(prefix="kuntur-"))
            target = self._folder / name
            self._links[target] += 1
            try:
                if self._links[target] == 1:
                    target.write_bytes(piece)
                path.symlink_to(target)
            except BaseException:
                self._release(target)
                raise
        return target

    def release(self, target: Path) -> None:
        with self._lock:
            self._release(target)

    def _release(self, target: Path) -> None:
        self._links[target] -= 1
        if not self._links[target]:
            del self._links[target]
            target.unlink(missing_ok=True)
        if not self._links and self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None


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


def python_of_host(config: Config) -> str:
    """The interpreter for a laptop's calls. Pickled code loads only in the same version."""
    if (version := config.lookup(exchange.HOST_PYTHON_VERSION)) != exchange.PYTHON_VERSION:
        raise SubmitError(
            f"This is Python {exchange.PYTHON_VERSION}, whose functions cannot run in the Python "
            f"{version} of {config.host}. Use {version} here, or name another executable."
        )
    return (config.lookup(exchange.HOST_PYTHON) or "").replace("$", "$(DOLLAR)")


class CallFiles:
    """The temporary folder of one cluster of calls: what its jobs read, and what they return."""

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
        if user_keys.get(keys.PYTHON_ENVIRONMENT.name):
            inputs.append(self._copy_cloudpickle())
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

    def _copy_cloudpickle(self) -> str:
        """Beside the runner it comes before any of the environment's, whose version may differ."""
        import cloudpickle

        source, ignore = Path(cloudpickle.__file__).parent, shutil.ignore_patterns("__pycache__")
        return str(shutil.copytree(source, self._folder / "cloudpickle", ignore=ignore))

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


Sources = dict[str, tuple[str, bytes]]  # by module, its path and its source

_IMPORTED = re.compile(rb"^[ \t]*(?:from|import)[ \t]+([\w., \t]+)", re.MULTILINE)
_NEVER = frozenset({"__main__", "__mp_main__", __name__.partition(".")[0]})
_STANDARD = tuple(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib"))

# What each loaded module's file held when it was first seen. A reload makes a new spec.
_as_loaded: dict[str, tuple[ModuleSpec, bytes]] = {}


def search_path() -> list[str]:
    """What this program has on its path beyond Python's own, for workers that see those folders."""
    roots = [Path(root, "lib") for root in (sys.prefix, sys.base_prefix)]
    folders = (Path(entry).absolute() for entry in sys.path)
    return [str(folder) for folder in folders if not any(map(folder.is_relative_to, roots))]


def own_sources(*functions: object) -> Sources:
    """The modules that are not installed, and are loaded or may be imported by a call."""
    folders = [folder for folder in search_path() if _is_own(f"{folder}/")]
    pending = {name.partition(".")[0] for name in list(sys.modules)}
    for function in functions:
        function = getattr(function, "func", function)  # of a `functools.partial`
        pending.update(_names_in(getattr(function, "__code__", None)))
    sources: Sources = {}
    seen = set(_NEVER)
    while pending := pending - seen:
        seen.add(top := pending.pop())
        spec = _loaded_spec(top) if top in sys.modules else PathFinder.find_spec(top, folders)
        for name, path in _source_files(spec) if spec and spec.name == top else ():
            if (source := _source(name, path)) is not None:
                sources[name] = path, source
                for line in _IMPORTED.findall(source):
                    pending.update(re.findall(r"\w+", line.decode()))
    return dict(sorted(sources.items()))


def _is_own(path: str) -> bool:
    return not path.startswith(_STANDARD) and not re.search("/(site|dist)-packages/", path)


def _loaded_spec(name: str) -> ModuleSpec | None:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec if isinstance(spec, ModuleSpec) else None


def _names_in(code: object) -> Iterator[str]:
    if isinstance(code, CodeType):
        yield from (name.partition(".")[0] for name in code.co_names)
        for constant in code.co_consts:
            yield from _names_in(constant)


def _source_files(spec: ModuleSpec) -> Iterator[tuple[str, str]]:
    """A module's name and file, or those of all the modules of a package."""
    if spec.submodule_search_locations is None:
        if spec.origin and spec.origin.endswith(".py") and _is_own(spec.origin):
            yield spec.name, os.path.abspath(spec.origin)
        return
    for folder in filter(_is_own, spec.submodule_search_locations):
        if os.path.isdir(folder) and (spec.origin or spec.name in sys.modules):
            yield from _package_files(spec.name, os.path.abspath(folder))


def _package_files(package: str, folder: str) -> Iterator[tuple[str, str]]:
    for entry in os.listdir(folder):
        path, stem = os.path.join(folder, entry), entry.removesuffix(".py")
        name = f"{package}.{stem}"
        if entry == "__init__.py":
            yield package, path
        elif stem.isidentifier() and stem != entry:
            yield name, path
        # Any other folder may be a large one of data.
        elif os.path.exists(f"{path}/__init__.py") or (name in sys.modules and os.path.isdir(path)):
            yield from _package_files(name, path)


def _source(name: str, path: str) -> bytes | None:
    spec = _loaded_spec(name)
    if name in _as_loaded and _as_loaded[name][0] is spec:
        return _as_loaded[name][1]
    try:
        source = Path(path).read_bytes()
    except OSError:
        return None  # the job says so, if it needs the module
    if spec:
        _as_loaded[name] = spec, source
    return source
