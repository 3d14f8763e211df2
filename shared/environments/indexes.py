"""Reads where a user gets packages: pip's and conda's settings, and the variables of all three.

They may hold passwords. So they go into no ad and onto no command line, and messages are redacted.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

from ..macros import Location, MacroError

_VARIABLE = re.compile(
    r"PIP_\w+|UV_\w+|CONDARC|CONDA_(CHANNELS|CHANNEL_ALIAS|SSL_VERIFY|OVERRIDE_CUDA)|NETRC"
    r"|SSL_CERT_(FILE|DIR)|SSL_CLIENT_CERT|REQUESTS_CA_BUNDLE|(?i:(https?|all|no)_proxy)"
    r"|XDG_(CONFIG_HOME|CONFIG_DIRS)"
)
_SECRET = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=/t/)[\w-]{16,}|(?<=[?&]token=)[^&\s`]+")


def redacted(text: str) -> str:
    return _SECRET.sub("****", text)


def index_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in sorted(filter(_VARIABLE.fullmatch, environ))}


def secret_variables(environ: Mapping[str, str]) -> set[str]:
    """Those that hold the password of an index. A job may well need a proxy's."""
    return {
        name
        for name, value in index_variables(environ).items()
        if not name.lower().endswith("_proxy")
        if _SECRET.search(value) or name.endswith(("_PASSWORD", "_TOKEN"))
    }


def save_for_dag(dag: str) -> None:
    """Keep this process's variables for the DAG's nodes. DAGMan's own are all in its ad."""
    path = _dag_file(dag)
    with suppress(OSError):  # most DAGs never ask for them
        if variables := index_variables(os.environ):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            path.write_text(json.dumps(variables))
        else:
            path.unlink()


def saved_for_dag(dag: str) -> dict[str, str]:
    try:
        return dict(json.loads(_dag_file(dag).read_bytes()))
    except (OSError, ValueError):
        return {}


def _dag_file(dag: str) -> Path:
    name = blake2b(os.fsencode(os.path.realpath(dag)), digest_size=12).hexdigest()
    return _folder(os.environ, "XDG_STATE_HOME", ".local/state") / "kuntur-indexes" / name


def _folder(environ: Mapping[str, str], variable: str, usual: str) -> Path:
    return Path(environ.get(variable) or Path(environ.get("HOME") or Path.home(), usual))


def _config_folders(environ: Mapping[str, str]) -> list[Path]:
    """The system's and the user's. A later one wins."""
    system = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*map(Path, system), Path("/etc"), _folder(environ, "XDG_CONFIG_HOME", ".config")]


def uv_files(environ: Mapping[str, str], cwd: Path) -> list[Path]:
    """Where uv may find its settings, which it reads by itself."""
    files = [folder / "uv/uv.toml" for folder in _config_folders(environ)]
    files += [up / name for up in (cwd, *cwd.parents) for name in ("uv.toml", "pyproject.toml")]
    return [*files, cwd / environ.get("UV_CONFIG_FILE", "uv.toml")]


def uv_places(file: Path) -> list[str]:
    """The indexes and folders of wheels that one of those files names."""
    import tomllib

    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
        table = table["tool"]["uv"] if file.name == "pyproject.toml" else table
        places = [index["url"] for index in table.get("index", ())]
        for part in (table, table.get("pip", {})):
            places += [*part.get("find-links", ()), *part.get("extra-index-url", ())]
            places += filter(None, [part.get("index-url")])
        return list(map(str, places))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):  # uv says what is wrong
        return []


def pip_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """The options that `pip install` would use, by names such as `index-url`."""
    import configparser

    *system, user = (folder / "pip/pip.conf" for folder in _config_folders(environ))
    home, named = _folder(environ, "HOME", ""), environ.get("PIP_CONFIG_FILE", "")
    own = [home / ".pip/pip.conf", home / "Library/Application Support/pip/pip.conf", user]
    site = Path(environ.get("VIRTUAL_ENV") or sys.prefix, "pip.conf")
    files = [*system, Path("/etc/pip.conf"), *([] if os.path.exists(named) else own), site, named]
    parser = configparser.RawConfigParser(strict=False)
    for file in files if named != os.devnull else ():
        try:
            parser.read(str(file), "utf-8-sig")
        except (configparser.Error, UnicodeError):  # their messages quote the file
            raise MacroError("pip's settings cannot be read", Location(str(file))) from None
    options = [
        each for part in ("global", "install") if part in parser for each in parser.items(part)
    ]
    options += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in options if value}


def conda_settings(environ: Mapping[str, str]) -> dict[str, Any]:
    """What the user's condarc files and variables say. Lists are joined, the weightiest first."""
    import yaml

    home = _folder(environ, "HOME", "")
    folders = [folder / "conda" for folder in _config_folders(environ)]
    folders += [Path(environ[name]) for name in ("CONDA_ROOT", "CONDA_PREFIX") if name in environ]
    files = [
        each / name for each in (*folders, home / ".conda") for name in (".condarc", "condarc")
    ]
    files += [home / ".condarc", home / ".mambarc", Path(environ.get("CONDARC", ""))]
    settings: dict[str, Any] = {}
    for file in filter(os.path.isfile, files):
        try:
            found = dict(yaml.load(file.read_bytes(), yaml.BaseLoader) or {})
        except (yaml.YAMLError, ValueError):
            raise MacroError("conda's settings cannot be read", Location(str(file))) from None
        for name, value in found.items():
            is_list = isinstance(value, list) and isinstance(settings.get(name), list)
            settings[name] = value + settings[name] if is_list else value
    if channels := environ.get("CONDA_CHANNELS"):
        settings["channels"] = channels.split(",")
    for name in ("channel_alias", "ssl_verify"):
        settings[name] = environ.get(f"CONDA_{name.upper()}") or settings.get(name, "")
    return settings


def channel_places(
    channels: list[str], settings: Mapping[str, Any], packages: Iterable[str] = ()
) -> list[str]:
    """The file's channels, the user's, and any that a package names, as in `bioconda::bwa`.

    Each is a URL or a path if the user has a mirror.
    """
    names = [*channels, *([] if "nodefaults" in channels else settings.get("channels") or ())]
    names = [name for name in names if name != "nodefaults"] or ["defaults"]
    names += [package.partition("::")[0] for package in packages if "::" in package]
    places = []
    for listed in names:
        defaults = settings.get("default_channels") or ["conda-forge"]
        for name in defaults if listed == "defaults" else [listed]:
            if mirrors := (settings.get("mirrored_channels") or {}).get(name):
                name = mirrors[0]
            elif "://" not in name and not name.startswith(("/", ".")):
                custom = settings.get("custom_channels") or {}
                base = custom.get(name) or settings["channel_alias"]
                name = f"{base.rstrip('/')}/{name}" if base else name
            places.append(name)
    return list(dict.fromkeys(places))
