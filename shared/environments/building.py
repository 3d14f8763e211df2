"""Installs a declaration's packages into a folder, for the pool's machines and for any path."""

import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from uv import find_uv_bin

from ..config.exchange import PYTHON_VERSION
from ..system.user_cache import user_cache
from ..version import RATTLER
from . import indexes
from .archive import PLACEHOLDER
from .declared import Declaration

# What is assumed of machines that this computer is unlike. It is that of RHEL 8.
_USUAL_GLIBC = "2.28"
_OLD_TAGS = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
_TRUE = ("1", "true", "yes", "on")
# By pip's option, the variables that tell uv the same.
_UV_VARIABLES = {
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["HTTPS_PROXY", "HTTP_PROXY"],
}
# These tell when and where a package was installed, perhaps with a password.
_LEFT_OUT = ("direct_url.json", "uv_cache.json")
_MAX_MESSAGE_CHARACTERS = 4000


class Target(NamedTuple):
    """The machines that an environment is for."""

    machine: str  # such as x86_64
    python: str  # the version that they have
    is_own_pool: bool  # this computer is one of the pool's, and not a laptop
    required_python: str = ""  # the only version that the job can use


class BuiltEnvironment(NamedTuple):
    """What is known of an environment once it is installed."""

    python: str  # the version that a machine must have; empty if it needs none
    glibc: str  # likewise, the least version
    commands: list[str]
    # By each one's path, the names of the files and of the top folders that it installed.
    local_packages: dict[str, list[str]]


class EnvironmentBuilder:
    """Builds one environment, as `root` in a private folder. Its errors are MacroErrors."""

    def __init__(self, declared: Declaration, target: Target, folder: Path) -> None:
        self.root = folder / "root"
        self._declared = declared
        self._target = target
        self._folder = folder
        self._is_native = sys.platform == "linux" and platform.machine() == target.machine
        self._own_glibc = platform.libc_ver()[1] if self._is_native else ""
        self._glibc_needs: list[str] = []
        # Where setuptools builds, within a package's sources. From its usual folder, `build`, it
        # would install modules that have since been deleted, or replaced by older files.
        self._build_base = f".kuntur-{folder.name}"

    def build(self) -> BuiltEnvironment:
        declared, root = self._declared, self.root
        version = self._python_version()
        brings_python = declared.conda is not None or version != self._target.python
        if brings_python:
            version = self._install_conda(version)
        site = root / f"lib/python{version}/site-packages"
        for folder in (root / "bin", site if version else root):
            folder.mkdir(parents=True, exist_ok=True)
        python = sys.executable if version == PYTHON_VERSION else ""
        if brings_python and version and self._is_native:
            python = str(root / "bin/python")
        if not os.path.lexists(root / "lib64"):  # where Red Hat's Python looks
            (root / "lib64").symlink_to("lib")
        if declared.pip_arguments or declared.pip_lines:
            self._install_pip(version, python)
        local_packages = self._inspect(site)
        for package in local_packages:
            shutil.rmtree(Path(package, self._build_base), ignore_errors=True)
        self._fix_scripts(python or sys.executable)
        if python:
            # Jobs cannot save bytecode. A package's broken or Python 2 files are no error.
            options = ["-qqf", "-j0", "--invalidation-mode=unchecked-hash", "-s", str(root)]
            command = [python, "-IS", "-m", "compileall", *options, str(site.parent)]
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if not brings_python:
            for name in ("python3", f"python{version}"):
                (root / "bin" / name).symlink_to("python")  # which the machine adds
        glibc = max(self._glibc_needs, key=_numbers, default="")
        commands = sorted({*os.listdir(root / "bin"), *(["python"] if version else [])})
        return BuiltEnvironment("" if brings_python else version, glibc, commands, local_packages)

    def _python_version(self) -> str:
        """The machines' own, or the nearest that is allowed. Empty leaves the choice to conda."""
        declared, target = self._declared, self._target
        if declared.conda is not None:
            return target.required_python
        try:
            allowed = SpecifierSet(declared.requires_python)
        except InvalidSpecifier:
            raise declared.error(f"requires-python cannot be {declared.requires_python}") from None
        usual = _numbers(target.python)[1]
        nearest = [f"3.{minor}" for minor in sorted(range(8, 30), key=lambda m: abs(m - usual))]
        chosen = target.required_python or declared.python_version
        for version in [chosen] if chosen else nearest:
            if any(f"{version}.{patch}" in allowed for patch in range(50)):
                return version
        raise declared.error(f"requires-python = {allowed} rules out Python {chosen or 3}")

    def _install_conda(self, version: str) -> str:
        """Returns the version of Python that has been installed, if any."""
        declared, environ = self._declared, dict(self._declared.environ)
        settings = indexes.conda_settings(environ)
        if os.path.isfile(certificates := os.path.expanduser(settings["ssl_verify"])):
            environ["SSL_CERT_FILE"] = certificates
        for scheme, proxy in (settings.get("proxy_servers") or {}).items():
            environ[f"{scheme.upper()}_PROXY"] = proxy
        system = {"__unix": "0", "__linux": "4.18", "__glibc": self._target_glibc()}
        if cuda := environ.get("CONDA_OVERRIDE_CUDA"):
            system["__cuda"] = cuda
        python = [f"python {version}.*"] if version else ["python"] * bool(declared.pip_lines)
        request = {
            "channels": indexes.channel_places(declared.channels, settings, declared.conda or ()),
            "packages": [*(declared.conda or ()), *python],
            "platform": f"linux-{self._target.machine.removeprefix('x86_')}",
            "system": system,
            "folder": str(self.root),
            "placeholder": PLACEHOLDER,
        }
        if not importlib.util.find_spec("rattler"):
            environ["PYTHONPATH"] = str(self._fetch_rattler())
        program = [sys.executable, "-P", str(Path(__file__).with_name("conda_solver.py"))]
        context = f"the jobs need Python {version}, from conda: " if version else ""
        for need in json.loads(self._run(program, environ, json.dumps(request), context)):
            self._glibc_needs += re.findall(r"^__glibc >=(\d+\.\d+)", need)
        shutil.rmtree(self.root / "conda-meta", ignore_errors=True)  # it has the channels' URLs
        if declared.variables:
            (scripts := self.root / "etc/conda/activate.d").mkdir(parents=True, exist_ok=True)
            lines = (f"export {k}={shlex.quote(v)}\n" for k, v in declared.variables.items())
            (scripts / "~variables.sh").write_text("".join(lines), "utf-8", "replace")
        found = re.search(r"python(\d\.\d+t?)$", os.path.realpath(self.root / "bin/python"))
        return found[1] if found else ""

    def _fetch_rattler(self) -> Path:
        """It is large, and few users need it."""
        folder = user_cache() / f"{RATTLER.replace('==', '-')}-{platform.machine()}"
        if not folder.exists():
            fetched = self._folder / "rattler"
            self._uv(["--python", sys.executable, "--target", str(fetched), "--no-build", RATTLER])
            with suppress(OSError):  # another submit may have been faster
                fetched.rename(folder)
        return folder

    def _target_glibc(self) -> str:
        return (self._target.is_own_pool and self._own_glibc) or _USUAL_GLIBC

    def _install_pip(self, version: str, python: str) -> None:
        """`python` is an interpreter of that version, if one runs here."""
        declared, root = self._declared, self.root
        # Either makes uv build a local package again. Only the first works with UV_OFFLINE, and
        # only the second leaves conda's packages alone.
        afresh = "--reinstall" if declared.conda is None else "--refresh"
        arguments = ["--prefix", str(root), "--no-editable", afresh, *declared.pip_arguments]
        arguments += ["--python", python or sys.executable]
        if not (self._is_native and self._target.is_own_pool):
            wheels = f"{self._target.machine}-manylinux_{_USUAL_GLIBC.replace('.', '_')}"
            arguments += ["--python-platform", wheels]
        alias = root / f"lib/python{PYTHON_VERSION}"  # where uv installs for this interpreter
        if not python:
            arguments += ["--python-version", version]
            alias.symlink_to(f"python{version}")
        if declared.pins:
            arguments += ["--constraints", self._write("uv.lock.txt", declared.pins)]
        if declared.overrides:
            arguments += ["--overrides", self._write("uv.lock.git.txt", declared.overrides)]
        self._uv(arguments, declared.pip_lines, declared.options)
        if not python:
            alias.unlink()
        (root / ".lock").unlink(missing_ok=True)

    def _uv(
        self, arguments: list[str], lines: Sequence[str] = (), own: Sequence[tuple[str, str]] = ()
    ) -> None:
        """Run `uv pip install` with pip's settings, under the options of the file's `own` lines."""
        environ = {"UV_TLS_CA_STORE": "system,bundled", **self._declared.environ}  # as pip trusts
        pip = indexes.pip_settings(environ)
        environ |= {
            name: pip[o] for o, names in _UV_VARIABLES.items() if o in pip for name in names
        }
        environ.setdefault("UV_HTTP_TIMEOUT", pip.get("timeout", "60").partition(".")[0])
        setuptools = ["[build]", f"build_base = {self._build_base}"]
        environ.setdefault("DIST_EXTRA_CONFIG", self._write("setuptools.cfg", setuptools))
        given = {name for name, _ in own}
        hosts = [value for name, value in own if name == "--trusted-host"]
        hosts += pip.get("trusted-host", "").split()
        arguments = [*arguments, *(f"--allow-insecure-host={host}" for host in hosts)]
        if "--pre" in given or pip.get("pre", "").lower() in _TRUE:
            arguments.append("--prerelease=allow")
        if "extra-index-url" in pip or "--extra-index-url" in given:
            # What pip can install must work. Unlike with pip, a later index cannot outbid one.
            environ.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
        if "--index-url" in given:
            pip.pop("index-url", None)
        if lines := [*_as_lines(pip, self._declared.cwd), *lines]:
            arguments += ["--requirements", self._write("pip-settings.txt", lines)]
        options = ["--quiet", "--color=never", "--no-python-downloads", "--link-mode=hardlink"]
        self._run([find_uv_bin(), "pip", "install", *options, *arguments], environ)

    def _write(self, name: str, lines: Sequence[str]) -> str:
        (self._folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8", "replace")
        return str(self._folder / name)

    def _run(
        self, command: list[str], environ: Mapping[str, str], stdin: str = "", context: str = ""
    ) -> str:
        cwd = self._declared.cwd
        environ = {**environ, "XDG_CACHE_HOME": str(user_cache().parent)}
        done = subprocess.run(
            command, cwd=cwd, env=environ, input=stdin.encode(), capture_output=True
        )
        if done.returncode:
            said = indexes.redacted(done.stderr.decode(errors="replace")).strip()
            said = said.removeprefix("error: ")[-_MAX_MESSAGE_CHARACTERS:]
            raise self._declared.error(context + (said or f"the resolver died ({done.returncode})"))
        return done.stdout.decode()

    def _inspect(self, site: Path) -> dict[str, list[str]]:
        """Note what the packages need, and take out what differs between two like installations."""
        local_packages = {}
        for info in site.glob("*.dist-info"):
            if _text(info / "INSTALLER").strip() != "uv":
                continue
            tags = re.findall(r"^Tag: \S+-(\S+)", _text(info / "WHEEL"), re.MULTILINE)
            if tags and "any" not in tags:
                needs = (self._glibc_of(tag) for tag in ".".join(tags).split("."))
                self._glibc_needs += filter(None, [min(needs, key=_numbers)])
            record = _text(info / "RECORD").splitlines()
            source = urlsplit(json.loads(_text(info / "direct_url.json") or "{}").get("url", ""))
            if source.scheme == "file":
                paths = [line.rsplit(",", 2)[0].split("/") for line in record]
                names = {name for path in paths for name in (path[0], path[-1])}
                local_packages[unquote(source.path)] = sorted(names)
            for name in _LEFT_OUT:
                (info / name).unlink(missing_ok=True)
            kept = (line for line in record if not any(f"/{n}," in line for n in _LEFT_OUT))
            lines = (re.sub(r"^((?:\.\./)+bin/[^,]+),.*", r"\1,,", line) for line in kept)
            _replace(info / "RECORD", "".join(f"{line}\n" for line in lines).encode())
        return local_packages

    def _glibc_of(self, tag: str) -> str:
        if found := re.match(r"manylinux_(\d+)_(\d+)", tag):
            return f"{found[1]}.{found[2]}"
        return _OLD_TAGS.get(tag.partition("_")[0], self._own_glibc)  # or it was compiled here

    def _fix_scripts(self, python: str) -> None:
        """Have scripts find Python on the job's PATH, which begins with the environment."""
        # uv goes through sh if the path is long, or has a space.
        first_lines = re.compile(rb"#!(?:/bin/sh\n'''exec' .*\n' '''|/.*/python[\d.]*)\n")
        for script in (self.root / "bin").iterdir():
            if script.is_file() and not script.is_symlink():
                content = script.read_bytes()
                found = first_lines.match(content)
                if found and os.fsencode(os.path.dirname(python)) in found[0]:
                    _replace(script, b"#!/usr/bin/env python3\n" + content[found.end() :])


def _as_lines(pip: Mapping[str, str], cwd: Path) -> list[str]:
    """pip's settings as the lines of a requirements file."""
    lines = ["--no-index"] if pip.get("no-index", "").lower() in _TRUE else []
    for option in ("index-url", "extra-index-url", "find-links", "constraint"):
        for place in pip.get(option, "").split():
            path = local_place(place, cwd)
            if path is None or path.exists() or option in ("index-url", "constraint"):  # as in pip
                lines.append(f"--{option} {place if path is None else path}")
    for option in ("only-binary", "no-binary"):
        lines += [f"--{option} {name}" for name in re.findall(r"[^,\s]+", pip.get(option, ""))]
    return lines


def local_place(place: str, cwd: Path) -> Path | None:
    """The path of an index or of a folder of wheels. None if it is a server's."""
    if place.startswith("file:"):
        return cwd / unquote(urlsplit(place).path)
    return None if "://" in place else cwd / os.path.expanduser(place)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def _replace(path: Path, content: bytes) -> None:
    """Write a new file, since this one may be a hard link into uv's cache."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode)
