"""The program of an executor's job. It travels with the job, so it needs only cloudpickle.

Its first argument is a folder with three series of pickles: `modules.N`, `function.N` and
`arguments.N`. The second is a file, which gets (kind, traceback text, pickled value), where the
kind is "returned", "raised" or "failed"; for the last, the value is a description of the problem.
The third, if given, is a folder into which the files that the function wrote are moved.
"""

import glob
import importlib.util
import io
import linecache
import os
import pickle
import shutil
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType
from typing import Any

_NOT_THE_FUNCTIONS = ("kuntur-", ".kuntur-", "_condor_")


class _SubmittedModules:
    """An import hook that serves the submitting program's own modules, as they were then."""

    def __init__(self, sources: dict[str, tuple[str, bytes]]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Any = None, _: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            if not any(each.startswith(f"{name}.") for each in self._sources):
                return None
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        file, source = self._sources[name]

        class SubmittedLoader(SourceFileLoader):
            """Compiles the submitted source, whatever the file holds now."""

            def get_code(self, _: str) -> CodeType:
                lines = importlib.util.decode_source(source).splitlines(keepends=True)
                linecache.cache[file] = (len(source), None, lines, file)  # for tracebacks
                return compile(source, file, "exec", dont_inherit=True)

        return importlib.util.spec_from_file_location(
            name, file, loader=SubmittedLoader(name, file)
        )


class _FileSeries(io.RawIOBase):
    """The files `STEM.0`, `STEM.1` and so on, read as one."""

    def __init__(self, stem: str) -> None:
        self._paths = [f"{stem}.{n}" for n in range(len(glob.glob(f"{stem}.*")))]
        self._offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self._paths:
            with open(self._paths[0], "rb") as file:
                file.seek(self._offset)
                if count := file.readinto(buffer):
                    self._offset += count
                    return count
            self._paths, self._offset = self._paths[1:], 0
        return 0


def main(call_folder: str, result_file: str, written_folder: str | None = None) -> int:
    # A missing output would hide how the job really died.
    open(result_file, "wb").close()
    if written_folder:
        os.makedirs(written_folder, exist_ok=True)
    import cloudpickle  # type: ignore[import-untyped]

    home = os.getcwd()
    before = _files() if written_folder else {}
    kind, trace, value = _call(call_folder)
    try:
        pickled = cloudpickle.dumps(value)
    except Exception as error:
        problem = f"{kind} a {type(value).__name__} that cannot be pickled: {error}"
        kind, trace, pickled = "failed", trace or traceback.format_exc(), pickle.dumps(problem)
    os.chdir(home)
    if written_folder:
        _move([path for path, _ in _files().items() - before.items()], written_folder)
    with open(partial := f"{result_file}.partial", "wb") as stream:
        pickle.dump((kind, trace, pickled), stream)
    os.replace(partial, result_file)
    return 0 if kind == "returned" else 1


def _call(folder: str) -> tuple[str, str, object]:
    try:
        sys.path[1:1], sources = _load(f"{folder}/modules")
        sys.meta_path.insert(0, _SubmittedModules(sources))
        initargs, initializer, function = _load(f"{folder}/function")
        args, kwargs = _load(f"{folder}/arguments")
    except Exception as error:
        problem = f"could not load its function or arguments: {error}"
        if isinstance(error, ImportError):
            problem += ". Install the module on the workers, or list it in transfer_input_files."
        return "failed", traceback.format_exc(), problem
    try:
        if initializer:
            initializer(*initargs)
        return "returned", "", function(*args, **kwargs)
    except BaseException as error:
        return "raised", traceback.format_exc(), error


def _load(stem: str) -> Any:
    """The last pickle of a series, which refers to the earlier ones."""
    stream = io.BufferedReader(_FileSeries(stem), 2**20)
    unpickler = pickle.Unpickler(stream)
    while True:
        value = unpickler.load()
        if not stream.peek(1):
            return value


def _files() -> dict[str, tuple[int, int]]:
    """The size and time of each file in the scratch folder that could be the function's."""
    found = {}
    for folder, folders, files in os.walk("."):
        folders[:] = [name for name in folders if _may_be_result(folder, name)]
        for name in files:
            if _may_be_result(folder, name) and os.path.isfile(path := f"{folder}/{name}"):
                status = os.stat(path)
                found[path] = status.st_size, status.st_mtime_ns
    return found


def _may_be_result(folder: str, name: str) -> bool:
    return name != "__pycache__" and not (folder == "." and name.startswith(_NOT_THE_FUNCTIONS))


def _move(paths: list[str], folder: str) -> None:
    """Links go first, as copies, since their targets may move or stay."""
    for path in sorted(paths, key=os.path.islink, reverse=True):
        os.makedirs(os.path.dirname(new := f"{folder}/{path}"), exist_ok=True)
        (shutil.copy2 if os.path.islink(path) else os.rename)(path, new)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
