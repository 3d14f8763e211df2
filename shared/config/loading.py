"""Finds the configuration files and reads them, in HTCondor's order."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from ..macros import Location, MacroError, MacroReader, Source, SourceLine
from ..macros.source import MAX_INCLUDES
from .config import Config, ConfigError
from .detected import SITE_CONFIG, pool_home, uses_site
from .settings import pool
from .table import ENVIRONMENT, ConfigTable

NamedTexts = Sequence[tuple[str, str]]

_OVERRIDE = re.compile(r"_condor_([\w.]+)", re.IGNORECASE)


def load_config(
    path: str | os.PathLike[str] | None = None,
    *,
    subsystem: str = "TOOL",
    environ: Mapping[str, str] = os.environ,
    central: NamedTexts | None = None,
) -> Config:
    """Read `path`, or else `$CONDOR_CONFIG`, or else the shared or personal pool's file.

    `central` stands in for the files in CENTRAL_CONFIG_FILE, so that they can be tried out.
    """
    reader = _ConfigReader(ConfigTable(subsystem, environ))
    if root := _root_file(path, environ):
        reader.macros.facts["CONFIG_ROOT"] = os.path.dirname(os.path.abspath(root))
        reader.read_file(root)
    return reader.finish(central)


def config_from_text(
    text: str = "",
    *,
    subsystem: str = "TOOL",
    environ: Mapping[str, str] | None = None,
    central: NamedTexts = (),
) -> Config:
    """A configuration that is independent of this process's environment and pool."""
    reader = _ConfigReader(ConfigTable(subsystem, environ or {}))
    reader.read(Source(text, "<text>"))
    return reader.finish(central)


def overrides_in(environ: Mapping[str, str]) -> dict[str, str]:
    """The settings that variables such as _CONDOR_NAME give."""
    return {
        found[1]: environ[variable].strip()
        for variable in environ
        if (found := _OVERRIDE.fullmatch(variable))
    }


def _root_file(path: str | os.PathLike[str] | None, environ: Mapping[str, str]) -> str | None:
    if path is not None:
        return os.fspath(path)
    named = environ.get("CONDOR_CONFIG")
    if not named:
        own = os.fspath(SITE_CONFIG if uses_site(environ) else pool_home(environ) / "condor_config")
        return own if os.path.exists(own) else None
    if named == "ONLY_ENV":
        return None
    if not named.endswith("|") and not os.path.exists(named):
        raise ConfigError(f"CONDOR_CONFIG names {named}, which does not exist")
    return named


class _ConfigReader(MacroReader):
    """Reads a configuration's root file, local files and environment variables into a table."""

    def __init__(self, table: ConfigTable) -> None:
        super().__init__(table)
        self.macros = table
        self._files: list[str] = []
        self._central: dict[str, str] = {}

    def read_file(self, name: str) -> None:
        """Read a file, or the output of a command that ends in a bar."""
        self._files.append(name)
        self.read(Source.from_command(name[:-1]) if name.endswith("|") else Source.from_file(name))

    def statement(self, line: SourceLine, source: Source) -> None:
        if line.keyword == "use":
            from .templates import expand_use

            for name, value in expand_use(self.macros.expand(line.rest)):
                self.assign(name, value, line.location)
                # A template may set more than Kuntur needs, which is not the user's mistake.
                self.macros.lookup(name)
        elif not re.fullmatch(r"\[[^]]*\]", line.text):  # HTCondor skips [section] headings
            super().statement(line, source)

    def locate(self, name: str, source: Source) -> str:
        """Relative to the including file, since daemons and commands run in different folders."""
        beside = os.path.dirname(source.name) if os.path.isfile(source.name) else ""
        if source.name in self._central:
            beside = self.macros.lookup("CONFIG_ROOT") or ""
        return os.path.join(beside, name)

    def finish(self, central: NamedTexts | None) -> Config:
        self._central = dict(self._central_copy() if central is None else central)
        for name, text in self._central.items():
            self._files.append(name)
            self.read(Source(text, name))
        overrides = overrides_in(self.macros.environ)
        for name in [name for name in overrides if "LOCAL_CONFIG" in name.upper()]:
            self.assign(name, overrides.pop(name), ENVIRONMENT)
        self._read_local_files()
        for name, value in overrides.items():
            self.assign(name, value, ENVIRONMENT)
        return Config(self.macros, self._files, self.warnings)

    def _central_copy(self) -> NamedTexts:
        path = Config(self.macros)[pool.CENTRAL_CONFIG_FILE]
        if path is None or not os.path.exists(path):
            return ()
        import json

        try:
            return [(name, text) for name, text in json.loads(Source.from_file(path).text)]
        except (ValueError, TypeError):
            raise ConfigError(f"{path} is damaged. Delete it, and run: condor_reconfig") from None

    def _read_local_files(self) -> None:
        """Read until none is new: a local file may name further ones."""
        while unread := next((each for each in self._local() if each[0] not in self._files), None):
            name, named_at = unread
            if len(self._files) > MAX_INCLUDES:
                raise ConfigError(f"more local files than the limit of {MAX_INCLUDES}", named_at)
            try:
                self.read_file(name)
            except MacroError as error:
                raise error.at(named_at) from None

    def _local(self) -> Iterator[tuple[str, Location | None]]:
        config = Config(self.macros)
        for folder in self._paths(config.lookup(pool.LOCAL_CONFIG_DIR.name)):
            for name in _files_in(folder, config):
                yield name, config.source(pool.LOCAL_CONFIG_DIR.name)
        for name in self._paths(config.lookup(pool.LOCAL_CONFIG_FILE.name)):
            if name.endswith("|") or os.path.exists(name) or config[pool.REQUIRE_LOCAL_CONFIG_FILE]:
                yield name, config.source(pool.LOCAL_CONFIG_FILE.name)

    def _paths(self, listed: str | None) -> Iterator[str]:
        """The paths in a list. Spaces separate them, except inside a path that exists."""
        if listed and listed.endswith("|"):
            yield listed
            return
        root = self.macros.facts.get("CONFIG_ROOT", "")
        for item in filter(None, map(str.strip, (listed or "").split(","))):
            names = [item] if os.path.exists(os.path.join(root, item)) else item.split()
            yield from (os.path.join(root, name) for name in names)


def _files_in(folder: str, config: Config) -> list[str]:
    excluded = config[pool.LOCAL_CONFIG_DIR_EXCLUDE_REGEXP]
    try:
        with os.scandir(folder) as entries:
            files = [entry for entry in entries if entry.is_file()]
    except FileNotFoundError:
        return []
    except OSError as error:
        where = config.source(pool.LOCAL_CONFIG_DIR.name)
        raise ConfigError(f"cannot list {folder}: {error.strerror}", where) from None
    return sorted(file.path for file in files if not (excluded and excluded.search(file.name)))
