"""Resolves and packs an environment, unless the user's cache has it for the same inputs.

    environments/DIGEST     an archive
    environments/KEY.json   the `PackedEnvironment` for the files and settings with that digest

What local packages there are is known only after a build, so those are checked by the record.
"""

import os
import random
import re
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from blake3 import blake3

from ..macros import Location, MacroError
from ..version import VERSION
from . import indexes
from .archive import archives_folder, pack
from .building import BuiltEnvironment, EnvironmentBuilder, Target, local_place
from .declared import Declaration, read_declaration

_MAX_BYTES = 10 * 2**30
_KEPT_SECONDS = 90 * 86400
_IN_USE_SECONDS = 86400
_FAILURE_SECONDS = 10
_REMOTE_FILE_SECONDS = 600
_HASHED_BYTES = 2**20
_UV_PLACES = (
    *("FIND_LINKS", "CONSTRAINT", "OVERRIDE"),
    *("INDEX", "DEFAULT_INDEX", "INDEX_URL", "EXTRA_INDEX_URL"),
)
_PLACES = ("index-url", "extra-index-url", "find-links", "constraint")
_PATH = re.compile(r"/|^\.|^--?e|\.(whl|zip|gz)\b")  # in a requirement
_NO_SOURCES = ("node_modules", "build", "dist")
_SOURCES = (
    *(".py", ".pyi", ".pyx", ".pxd", ".pxi", ".toml", ".cfg", "MANIFEST.in", "requirements.txt"),
    *(".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".f", ".f90", ".F90", ".rs", ".lock"),
    *("CMakeLists.txt", "meson.build", "Makefile", "VERSION"),
)

# By key, for a moment, so that the nodes of a DAG do not each wait for the same mistake.
_failures: dict[str, tuple[float, MacroError]] = {}


class PackedEnvironment(msgspec.Struct):
    """An archive in the cache, and what a job's ad says about it."""

    built: BuiltEnvironment
    digest: str
    megabytes: int
    archive: str
    archive_bytes: int
    sources: str  # a digest of its local packages' files
    is_certain: bool  # that no input changed while it was built


def resolve(file: Path, cwd: Path, target: Target, environ: Mapping[str, str]) -> PackedEnvironment:
    """Raises MacroError, with the file and if possible the line."""
    folder = archives_folder()
    try:
        declared = read_declaration(file, cwd, environ)
        key = _key(declared, target)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / f"{key}.lock").touch()
        # A lock that any system has, so that submits at one time get the same versions.
        with closing(sqlite3.connect(folder / f"{key}.lock", timeout=0)) as lock:
            _wait_for(lock)
            record = folder / f"{key}.json"
            packed = _recorded(record)
            if not (packed and packed.is_certain and packed.sources == _sources(packed.built)[0]):
                packed = _build_unless_failing(key, declared, target, packed)
                # uv reads the files itself, so it may have seen an edit that the key has not.
                packed.is_certain &= _key(read_declaration(file, cwd, environ), target) == key
                record.write_bytes(msgspec.json.encode(packed))
                _remove_unused(folder)
            os.utime(record)
            return packed
    except (OSError, sqlite3.Error) as error:
        problem = f"cannot build the environment in {folder} (see XDG_CACHE_HOME): {error}"
        raise MacroError(problem, Location(str(file))) from None


def _wait_for(lock: sqlite3.Connection) -> None:
    while True:
        try:
            lock.execute("BEGIN EXCLUSIVE")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
        time.sleep(random.uniform(0.05, 0.2))


def _key(declared: Declaration, target: Target) -> str:
    environ, cwd = declared.environ, declared.cwd
    pip = indexes.pip_settings(environ)
    places = [place for name in _PLACES for place in pip.get(name, "").split()]
    places += [place for name in _PLACES for place in declared.values(f"--{name}")]
    for name in _UV_PLACES:
        words = environ.get(f"UV_{name}", "").replace(",", " ").split()
        places += [re.sub(r"^[\w-]+=", "", word) for word in words]  # an index may have a name
    conda = indexes.conda_settings(environ) if declared.conda is not None else {}
    for channel in indexes.channel_places(declared.channels, conda) if conda else ():
        places += [channel, f"{channel}/noarch"]
    paths = [local_place(place, cwd) for place in places]
    uv_files = [file for file in indexes.uv_files(environ, cwd) if os.path.isfile(file)]
    paths += [local_place(p, file.parent) for file in uv_files for p in indexes.uv_places(file)]
    variables = indexes.index_variables(environ)
    # Only a path leads to something else from another folder.
    has_paths = any(_PATH.search(text) for text, _ in declared.wanted)
    # A file that is included from a server may change unseen.
    is_remote = declared.values("--requirement") or declared.values("--constraint")
    inputs = [
        *(VERSION, target, declared.file, declared.texts, declared.wanted),
        *(conda, sorted(pip.items()), [_version(file) for file in uv_files]),
        {name: value for name, value in variables.items() if name.startswith(("UV_", "CONDA"))},
        [list(_listing(path)) for path in paths if path],
        has_paths and cwd,
        is_remote and time.time() // _REMOTE_FILE_SECONDS,
    ]
    return blake3(ascii(inputs).encode()).hexdigest(16)


def _listing(place: Path) -> Iterator[object]:
    """What shows a change to a file, a folder of wheels, or a local index or channel."""
    with suppress(OSError):
        yield from [_version(place)] if place.is_file() else _index_files(str(place))


def _index_files(folder: str) -> Iterator[object]:
    """Only these count, since a folder of wheels may be the one where jobs' outputs arrive."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".whl", ".tar.gz", ".zip", "index.html", "repodata.json")):
            yield entry.path, (status := entry.stat()).st_size, status.st_ctime_ns
        elif entry.is_dir() and (
            entry.name.startswith("linux-") or os.path.exists(f"{entry.path}/index.html")
        ):
            yield from _index_files(entry.path)


def _version(path: Path) -> tuple[str, object]:
    """What differs after a change: a small file's content, or else its size and times."""
    status = path.stat()
    if status.st_size <= _HASHED_BYTES:
        return str(path), blake3(path.read_bytes()).digest()
    return str(path), (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _sources(built: BuiltEnvironment) -> tuple[str, float]:
    """A digest of the local packages' sources, and when they last changed."""
    digest, changed = blake3(), 0.0
    for package, installed in sorted(built.local_packages.items()):
        root = Path(package)
        for path in [root] if root.is_file() else _source_files(root, set(installed), False):
            with suppress(OSError):
                digest.update(ascii(_version(path)).encode())
                changed = max(changed, path.stat().st_ctime)
    return digest.hexdigest(), changed


def _source_files(folder: Path, installed: set[str], is_package: bool) -> Iterator[Path]:
    """The files that a package may be built from. Jobs' outputs often lie among them."""
    with suppress(OSError):
        entries = {entry.name: entry for entry in os.scandir(folder)}
        if "pyvenv.cfg" in entries or "conda-meta" in entries:
            return
        for name, entry in sorted(entries.items()):
            if name.startswith(".") or name.endswith(".egg-info") or name == "__pycache__":
                continue
            path = folder / name
            is_used = is_package or name in installed or name.startswith("requirements")
            if entry.is_file():
                if is_used or name.endswith(_SOURCES):
                    yield path
            elif entry.is_dir() and (is_package or name not in _NO_SOURCES):
                is_inside = is_used or name == "src" or os.path.exists(path / "__init__.py")
                if not entry.is_symlink() or (
                    is_inside and not folder.is_relative_to(path.resolve())
                ):
                    yield from _source_files(path, installed, is_inside)


def _recorded(record: Path) -> PackedEnvironment | None:
    try:
        packed = msgspec.json.decode(record.read_bytes(), type=PackedEnvironment)
        os.utime(archive := record.with_name(packed.archive))
        return packed if archive.stat().st_size == packed.archive_bytes else None
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _build_unless_failing(
    key: str, declared: Declaration, target: Target, earlier: PackedEnvironment | None
) -> PackedEnvironment:
    if key in _failures and time.monotonic() < _failures[key][0]:
        raise _failures[key][1].with_traceback(None)
    try:
        return _build(declared, target, earlier)
    except MacroError as error:
        if "CONDOR_ID" in os.environ:  # a person who tries again may have mended something
            _failures[key] = time.monotonic() + _FAILURE_SECONDS, error
        raise


def _build(
    declared: Declaration, target: Target, earlier: PackedEnvironment | None
) -> PackedEnvironment:
    if sys.stderr.isatty():
        print(f"Building the environment of {declared.file.name}...", file=sys.stderr)
    folder = archives_folder().resolve()
    with tempfile.TemporaryDirectory(prefix="build-", dir=folder) as temporary:
        began = os.stat(temporary).st_ctime
        builder = EnvironmentBuilder(declared, target, Path(temporary))
        built = builder.build()
        sources, changed = _sources(built)
        digest, megabytes = pack(builder.root, archive := Path(temporary, "archive"))
        with archive.open("rb") as file:
            os.fsync(file)
        name, size = blake3().update_mmap(archive).hexdigest(), archive.stat().st_size
        archive.replace(folder / name)
    # A build may itself write a source, such as _version.py, but then the same one each time.
    is_certain = changed <= began or (earlier is not None and earlier.sources == sources)
    return PackedEnvironment(built, digest, megabytes, name, size, sources, is_certain)


def _remove_unused(folder: Path) -> None:
    """Keep the cache within its bounds, and remove what a killed build has left."""
    total, now = 0, time.time()
    with suppress(OSError):  # another submit may be doing the same
        files = [(path.stat(), path) for path in folder.iterdir()]
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total, age = total + status.st_size, now - status.st_mtime
            if path.is_dir():
                if age > _IN_USE_SECONDS:
                    shutil.rmtree(path)
            elif age > (_IN_USE_SECONDS if total > _MAX_BYTES else _KEPT_SECONDS):
                path.unlink()
