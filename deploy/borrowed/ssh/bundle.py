"""Packs Kuntur and the packages that a worker needs, for a host that has only Python.

The installed packages are used where they fit that host. pip fetches the others, on this side.
"""

import contextlib
import gzip
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from functools import lru_cache
from importlib import metadata
from pathlib import Path

import msgspec
from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ....shared.system.user_cache import user_cache
from ...home import PoolError
from .bootstrap import describe_host

_KUNTUR = Path(__file__).parents[3]
# Only commands and the submit host's daemons use these.
_NOT_ON_WORKERS = {"jinja2", "pip", "prometheus-client", "pyyaml", "uv", "starlette", "uvicorn"}
_OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_FETCH_SECONDS = 600


class HostPlatform(msgspec.Struct, frozen=True):
    """What decides which compiled packages a host can load, as `describe_host` gives it."""

    system: str
    python: tuple[int, int, int]
    abi: str
    machine: str
    glibc: tuple[int, int] | None

    def __str__(self) -> str:
        libc = f"glibc {self.glibc[0]}.{self.glibc[1]}" if self.glibc else "no glibc"
        return f"Python {self.version} on {self.machine} with {libc}"

    @property
    def version(self) -> str:
        return ".".join(map(str, self.python))

    @property
    def platforms(self) -> list[str]:
        """The platforms of the wheels that it can load, best first."""
        if self.glibc is None:
            return [f"musllinux_1_{minor}_{self.machine}" for minor in (2, 1)]
        minors = range(min(self.glibc[1], 99), 4, -1)
        names = (name for m in minors for name in (f"manylinux_2_{m}", _OLD_NAMES.get(m)) if name)
        return [f"{name}_{self.machine}" for name in names]

    def needs(self, requirement: Requirement, extras: set[str]) -> bool:
        facts = {
            "python_version": self.version.rpartition(".")[0],
            "python_full_version": self.version,
            "platform_machine": self.machine,
        }
        marker = requirement.marker
        return not marker or any(marker.evaluate({**facts, "extra": e}) for e in {"", *extras})

    def can_load(self, package: metadata.Distribution) -> bool:
        lines = (package.read_text("WHEEL") or "").splitlines()
        built_for = {
            t for e in lines if e.startswith("Tag:") for t in tags.parse_tag(e[4:].strip())
        }
        platforms, here = self.platforms, msgspec.convert(describe_host(), HostPlatform)
        # What was compiled here suits a like host, unless it needs conda's libraries.
        is_alike = here.machine == self.machine and (here.glibc or ()) <= (self.glibc or ())
        if is_alike and "conda" not in (package.read_text("INSTALLER") or ""):
            platforms.append(f"linux_{self.machine}")
        loadable = (
            *tags.cpython_tags(self.python[:2], [self.abi], platforms),
            *tags.compatible_tags(self.python[:2], None, platforms),
        )
        return bool(package.files) and not built_for.isdisjoint(loadable)


def choose_packages(host: HostPlatform) -> tuple[list[metadata.Distribution], list[str]]:
    """The installed packages that the host needs and can load, and what must be fetched for it."""
    installed: dict[str, metadata.Distribution] = {}
    to_fetch: set[str] = set()
    pending, seen = [Requirement("kuntur")], set[Requirement]()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if requirement in seen or name in _NOT_ON_WORKERS:
            continue
        seen.add(requirement)
        try:
            package = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            to_fetch.add(f"{name}{requirement.specifier}")
            continue
        needed = map(Requirement, package.requires or ())
        pending += [each for each in needed if host.needs(each, requirement.extras)]
        if name == "kuntur":
            continue
        if host.can_load(package):
            installed[name] = package
        else:
            to_fetch.add(f"{name}=={package.version}")
    return [installed[name] for name in sorted(installed)], sorted(to_fetch)


class Bundle:
    """The files of a worker's site-packages. Its methods block, and do their work only once."""

    def __init__(self, host: HostPlatform) -> None:
        if host.system != "linux cpython":
            raise PoolError(f"a worker needs Linux and CPython, and the host has {host.system}")
        self._host = host
        self._lock = threading.Lock()
        self._files: dict[str, Path] = {}
        self._digest = ""
        self._packed = b""

    def digest(self) -> str:
        with self._lock:
            if not self._digest:
                self._files = _files_for(self._host)
                digest = hashlib.sha256()
                for name, path in sorted(self._files.items()):
                    digest.update(os.fsencode(name) + hashlib.sha256(path.read_bytes()).digest())
                self._digest = digest.hexdigest()
            return self._digest

    def packed(self) -> bytes:
        """The files that `digest` has covered, as a compressed tar file."""
        with self._lock:
            self._packed = self._packed or _pack(self._files)
            return self._packed


bundle_for = lru_cache(maxsize=8)(Bundle)  # like hosts share one


def _files_for(host: HostPlatform) -> dict[str, Path]:
    installed, to_fetch = choose_packages(host)
    files = dict(_beneath(_KUNTUR, "kuntur"))
    for package in installed:
        paths = (each for each in package.files or () if _belongs(each.parts))
        files |= {str(path): Path(str(path.locate())) for path in paths}
    if to_fetch:
        files |= _beneath(_fetched(host, to_fetch), "")
    # Images are often slimmed by deleting files that a package lists.
    return {name: path for name, path in files.items() if path.is_file()}


def _pack(files: dict[str, Path]) -> bytes:
    result = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=result, mode="wb", compresslevel=1) as compressed,
        tarfile.open(fileobj=compressed, mode="w", dereference=True) as archive,
    ):
        for name, path in files.items():
            archive.add(path, name, filter=_without_owner)
    return result.getvalue()


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Or root, when it unpacks them, would give the files to whoever has our user's number."""
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode &= 0o755
    return member


def _belongs(parts: tuple[str, ...]) -> bool:
    return parts[0] != ".." and "__pycache__" not in parts


def _beneath(folder: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    for parent, _, names in os.walk(folder, followlinks=True):  # an editable install has links
        for path in (Path(parent, name) for name in names):
            name = prefix / path.relative_to(folder)
            if _belongs(name.parts):
                yield str(name), path


def _fetched(host: HostPlatform, requirements: list[str]) -> Path:
    """A folder in the user's cache with these packages, built for the host."""
    key = hashlib.sha256(f"{host!r} {requirements}".encode()).hexdigest()[:24]
    folder = user_cache() / "wheels" / key
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        command = [
            *(sys.executable, "-P", "-m", "pip", "install", "--quiet", "--no-input"),
            *("--disable-pip-version-check", "--root-user-action=ignore", "--no-user"),
            *("--only-binary=:all:", "--no-deps", "--no-compile", f"--target={temporary}/new"),
            *(f"--python-version={host.version}", f"--abi={host.abi}"),
            *(f"--platform={each}" for each in host.platforms),
            *requirements,
        ]
        try:
            subprocess.run(
                command, check=True, capture_output=True, text=True, timeout=_FETCH_SECONDS
            )
        except subprocess.SubprocessError as error:
            said = str(getattr(error, "stderr", "") or "no answer").strip().rpartition("\n")[2]
            raise PoolError(
                f"it has {host}, for which pip on this host could not fetch "
                f"{', '.join(requirements)}: {said}\nName a Python there that is like this one "
                f"({sys.version.partition(' ')[0]}) with --python."
            ) from None
        with contextlib.suppress(OSError):  # another pool may have been faster
            os.rename(f"{temporary}/new", folder)
    return folder
