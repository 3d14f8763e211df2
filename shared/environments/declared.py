"""Reads what a requirements file, a pyproject.toml or a conda file asks for.

uv parses requirements itself. They are read here to follow includes, and to find an error's line.
"""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import msgspec

from ..macros import Location, MacroError, Source
from .indexes import redacted

Shape = TypeVar("Shape")

_MAX_FILES = 100
_MAX_CHARACTERS = 2**22
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_LONG_NAMES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-f": "--find-links",
    "-i": "--index-url",
}
_NAME = re.compile(r"(?:\S+::)?([A-Za-z0-9][\w.-]*)")
_MISLEADING = {
    "pipfile": "a Pipfile",
    "pipfile.lock": "Pipenv's lock file",
    "poetry.lock": "Poetry's lock file",
    "uv.lock": "uv's lock file, which is used if you name the pyproject.toml beside it",
}


class _Wanted(NamedTuple):
    """One requirement, and where it is written."""

    text: str
    location: Location


class _CondaFile(msgspec.Struct):
    """The parts of an environment.yml that are used."""

    dependencies: list[str | dict[str, list[str] | str]]
    channels: list[str] | str = []
    variables: dict[str, str] = {}


@dataclass
class Declaration:
    """What a file asks for, with all that it includes."""

    file: Path
    cwd: Path  # where its relative paths start
    environ: Mapping[str, str]
    texts: dict[str, str] = field(default_factory=dict)  # of every file that was read
    wanted: list[_Wanted] = field(default_factory=list)
    pip_arguments: list[str] = field(default_factory=list)  # for uv
    pip_lines: list[str] = field(default_factory=list)  # requirements that are in no such file
    pins: list[str] = field(default_factory=list)  # from a lock file
    overrides: list[str] = field(default_factory=list)  # its packages from git
    options: list[tuple[str, str]] = field(default_factory=list)  # such as --index-url, any line's
    conda: list[str] | None = None
    channels: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    requires_python: str = ""
    python_version: str = ""  # from .python-version

    def values(self, option: str) -> list[str]:
        return [value for name, value in self.options if name == option]

    def error(self, message: str) -> MacroError:
        """A resolver's message, at the line of the requirement that it names first."""
        said = _plain(message)
        places = []
        for text, location in self.wanted:
            name = _NAME.match(text)
            for rank, words in enumerate([text, name[1] if name else text]):
                sought = rf"(?<![\w/-]){re.escape(_plain(words))}(?![\w-])"
                if len(words) > 1 and (found := re.search(sought, said)):
                    places.append((rank, found.start(), location))
        return MacroError(redacted(message), min(places)[2] if places else Location(str(self.file)))

    def read(self, path: Path) -> str:
        if len(self.texts) >= _MAX_FILES:
            raise MacroError(f"it includes more than {_MAX_FILES} files", Location(str(self.file)))
        text = self.texts[str(path)] = Source.from_file(path).text
        if len(text) > _MAX_CHARACTERS:
            raise MacroError("it is too large for a list of packages", Location(str(path)))
        return text

    def read_requirements(self, path: Path) -> None:
        if str(path) not in self.texts:
            for number, line in enumerate(self.read(path).splitlines(), 1):
                self.add_requirement(line, Location(str(path), number))

    def add_requirement(self, line: str, location: Location) -> None:
        line = re.split(r"(?:^|\s)#", line)[0].strip().removesuffix("\\").strip()
        line = re.sub(r"\$\{(\w+)\}", lambda name: self.environ.get(name[1], name[0]), line)
        if line and not line.startswith("--hash"):
            self.wanted.append(_Wanted(line, location))
        if not (option := _OPTION.fullmatch(line)):
            return
        name, value = _LONG_NAMES.get(option[1], option[1]), option[2].strip("'\"")
        beside = Path(location.file).parent / value.removeprefix("file://")
        if name in ("--requirement", "--constraint") and not value.startswith("http"):
            if not beside.is_file():
                raise MacroError(f"there is no file {redacted(value)}", location)
            self.read_requirements(beside.resolve())
        else:
            self.options.append((name, str(beside) if value and os.path.exists(beside) else value))

    def locate(self, text: str) -> Location:
        """The first line of the main file that has this entry of a list."""
        content = self.texts[str(self.file)]
        found = re.search(rf"""(?:- +|["']){re.escape(text)}(?![\w-])""", content)
        return Location(str(self.file), content.count("\n", 0, found.start()) + 1 if found else 0)


def _plain(text: str) -> str:
    return re.sub(r"[ \t]*([<>=!~]+)[ \t]*", r"\1", text.lower().replace("_", "-"))


def read_declaration(file: Path, cwd: Path, environ: Mapping[str, str]) -> Declaration:
    """Raises MacroError, with the file and the line."""
    name, suffix = file.name.lower(), file.suffix.lower()
    if name in _MISLEADING or (suffix == ".py" and name != "setup.py"):
        what = _MISLEADING.get(name, "a script")
        problem = f"expected a requirements.txt, pyproject.toml or environment.yml, not {what}"
        raise MacroError(problem, Location(str(file)))
    declared = Declaration(
        file, file.parent if suffix in (".yml", ".yaml", ".toml") else cwd, environ
    )
    if suffix in (".yml", ".yaml"):
        _read_conda_file(declared)
        return declared
    if name == "pyproject.toml":
        _read_project(declared)
    elif name == "setup.py":
        declared.pip_arguments = [str(file.parent)]
    else:
        declared.read_requirements(file)
        declared.pip_arguments = ["--requirements", str(file)]
    if (pinned := file.with_name(".python-version")).is_file():
        version = re.search(r"^(?:cpython-)?(3\.\d+)", declared.read(pinned), re.MULTILINE)
        declared.python_version = version[1] if version else ""
    return declared


def _read_conda_file(declared: Declaration) -> None:
    import yaml

    file = str(declared.file)
    try:
        # As text, so that `python: 3.10` is never read as a number.
        loaded = yaml.load(declared.read(declared.file), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        raise MacroError(f"this is not YAML: {error.problem}", Location(file, line)) from None
    except (yaml.YAMLError, RecursionError):
        raise MacroError("this is not YAML", Location(file)) from None
    content = _shaped(loaded, _CondaFile, file)
    declared.conda, declared.channels = [], _listed(content.channels)
    for name in content.variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise MacroError(f"{name!r} cannot be the name of a variable", Location(file))
    declared.variables = content.variables
    for entry in content.dependencies:
        if isinstance(entry, str):
            declared.conda += _listed(entry)
            declared.wanted += [_Wanted(each, declared.locate(each)) for each in _listed(entry)]
        elif list(entry) != ["pip"]:
            name = next(iter(entry), "")
            raise MacroError(
                f"expected a package such as {name}=1.2, or pip:", declared.locate(name)
            )
        else:
            for line in _listed(entry["pip"]):
                declared.add_requirement(line, declared.locate(line))
                declared.pip_lines.append(_with_whole_path(line, declared.cwd))


def _listed(value: Iterable[str] | str) -> list[str]:
    return list(filter(None, [value] if isinstance(value, str) else value))


def _with_whole_path(line: str, folder: Path) -> str:
    """The line as it must be in a requirements file that lies elsewhere."""
    if (option := _OPTION.fullmatch(line)) and option[1] not in ("-e", "--editable"):
        path = folder / option[2].removeprefix("file:")
        return f"{option[1]} {path}" if option[2] and os.path.exists(path) else line
    return line


def _read_project(declared: Declaration) -> None:
    """As with `uv sync`, the project itself is installed only if it says how it is built."""
    file = declared.file
    content = _toml(declared, file)
    project = _shaped(content.get("project", {}), dict[str, Any], str(file))
    is_package = "build-system" in content or "dependencies" in str(project.get("dynamic"))
    if not ("dependencies" in project or is_package):
        raise MacroError("it has no [project] table that lists dependencies", Location(str(file)))
    declared.pip_arguments = [str(file.parent)] if is_package else ["--requirements", str(file)]
    declared.requires_python = str(project.get("requires-python", ""))
    for text in _shaped(project.get("dependencies", []), list[str], str(file)):
        declared.wanted.append(_Wanted(text, declared.locate(text)))
    if (lock := file.with_name("uv.lock")).is_file():
        packages = _shaped(
            _toml(declared, lock).get("package", []), list[dict[str, Any]], str(lock)
        )
        for package in packages:
            if "registry" in package.get("source", ()):
                markers = " or ".join(f"({m})" for m in package.get("resolution-markers", ()))
                pin = f"{package.get('name')}=={package.get('version')}"
                declared.pins.append(f"{pin}; {markers}" if markers else pin)
            elif "git" in package.get("source", ()):
                url = _at_locked_commit(str(package["source"]["git"]))
                declared.overrides.append(f"{package.get('name')} @ {url}")


def _at_locked_commit(source: str) -> str:
    """The requirement's URL for a lock file's `URL?branch=main#COMMIT`."""
    address, _, commit = source.partition("#")
    repository, _, query = address.partition("?")
    folders = [f"#{each}" for each in query.split("&") if each.startswith("subdirectory=")]
    return f"git+{repository}@{commit}{unquote(''.join(folders))}"


def _toml(declared: Declaration, file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(declared.read(file))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise MacroError(f"this is not TOML: {error}", Location(str(file))) from None


def _shaped(value: object, shape: type[Shape], file: str) -> Shape:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise MacroError(
            f"it does not list dependencies as expected: {error}", Location(file)
        ) from None
