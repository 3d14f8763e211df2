"""A copy of the program's own modules, so that a call runs the code that it was submitted with."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType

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
