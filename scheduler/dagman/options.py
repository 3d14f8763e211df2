"""How a DAG is to be run: its command line, its settings and the names of its files."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from ...shared.config import Config, load_config
from ...shared.config.settings import dagman as settings
from ...shared.macros import MacroReader, Source
from .graph import Dag, DagError
from .states import Throttles


class DagOptions(NamedTuple):
    """The options of `condor_submit_dag` and `condor_dagman`. None leaves it to the settings."""

    dags: Sequence[str]
    maxjobs: int | None = None
    maxidle: int | None = None
    maxpre: int | None = None
    maxpost: int | None = None
    maxhold: int | None = None
    priority: int | None = None
    autorescue: int | None = None
    dorescuefrom: int | None = None
    load_save: str | None = None
    config: str | None = None
    outfile_dir: str | None = None
    dagman: str | None = None
    notification: str | None = None
    include_env: Sequence[str] = ()
    insert_env: Sequence[str] = ()
    import_env: bool = False
    usedagdir: bool = False
    force: bool = False
    alwaysrunpost: bool = False
    dontalwaysrunpost: bool = False
    suppress_notification: bool = False
    dont_suppress_notification: bool = False

    def arguments(self) -> list[str]:
        """The command line of `condor_dagman`."""
        words = [word for dag in self.dags for word in ("-Dag", dag)]
        for name, value in self._asdict().items():
            if value is True:
                words.append(f"-{name}")
            elif name != "dags" and value is not None and value is not False:
                values = value if isinstance(value, list | tuple) else [value]
                words += [word for each in values for word in (f"-{name}", str(each))]
        return words

    def suppresses_notification(self, config: Config) -> bool:
        wanted = self.suppress_notification or config[settings.DAGMAN_SUPPRESS_NOTIFICATION]
        return wanted and not self.dont_suppress_notification

    def limits(self, config: Config) -> Throttles:
        chosen = (
            (self.maxjobs, settings.DAGMAN_MAX_JOBS_SUBMITTED),
            (self.maxidle, settings.DAGMAN_MAX_JOBS_IDLE),
            (self.maxpre, settings.DAGMAN_MAX_PRE_SCRIPTS),
            (self.maxpost, settings.DAGMAN_MAX_POST_SCRIPTS),
            (self.maxhold, settings.DAGMAN_MAX_HOLD_SCRIPTS),
        )
        return Throttles._make(
            config[default] if given is None else given for given, default in chosen
        )


def dag_config(dag: Dag, options: DagOptions) -> Config:
    """The pool's settings, then those of the DAG's own file, whose warnings join the DAG's."""
    config = load_config()
    named = {os.path.abspath(path) for path in (dag.config_file, options.config) if path}
    if len(named) > 1:
        raise DagError(f"-config {options.config} conflicts with CONFIG {dag.config_file}")
    path = dag.config_file or options.config or config[settings.DAGMAN_CONFIG_FILE]
    if not path:
        return config
    reader = MacroReader(config.table)
    reader.read(Source.from_file(path))
    config = Config(config.table, notices=reader.warnings)
    config.check()
    dag.warnings += [line for line in config.warnings if line.startswith(f"{path},")]
    return config


class DagFiles:
    """The files of a run, which are named after its first DAG file."""

    def __init__(self, options: DagOptions, directory: str = "") -> None:
        first = os.path.join(directory, options.dags[0])
        self.submit = f"{first}.condor.sub"
        self.output = f"{first}.lib.out"
        self.error = f"{first}.lib.err"
        self.log = f"{first}.dagman.log"
        self.nodes_log = f"{first}.nodes.log"
        self.lock = f"{first}.lock"
        self.halt = f"{first}.halt"
        self.metrics = f"{first}.metrics"
        self.graph = f"{first}.graph"
        self.debug = f"{first}.dagman.out"
        if options.outfile_dir:
            self.debug = os.path.join(directory, options.outfile_dir, os.path.basename(self.debug))
        self._options = options
        self._directory = directory
        self._save_files = os.path.join(os.path.dirname(first), "save_files")
        self._rescue = f"{first}{'_multi' if len(options.dags) > 1 else ''}.rescue"

    def rescue(self, number: int) -> str:
        return f"{self._rescue}{number:03d}"

    def save(self, name: str) -> str:
        """The path of a save file. A name without a folder is in `save_files`."""
        return os.path.join(self._directory if os.path.dirname(name) else self._save_files, name)

    def rescue_numbers(self) -> list[int]:
        folder, stem = os.path.split(self._rescue)
        pattern = re.compile(re.escape(stem) + "([0-9]{3})")
        matches = map(pattern.fullmatch, os.listdir(folder or "."))
        return sorted(int(match[1]) for match in matches if match)

    def rescue_to_read(self, config: Config) -> int:
        """The number of the rescue file to go on from, or 0 for none."""
        options = self._options
        if options.load_save:
            if options.dorescuefrom:
                raise DagError("-load_save conflicts with -dorescuefrom")
            return 0
        if options.dorescuefrom:
            if not os.path.exists(path := self.rescue(options.dorescuefrom)):
                raise DagError(f"-dorescuefrom {options.dorescuefrom}: {path} does not exist")
            return options.dorescuefrom
        wanted = options.autorescue
        automatic = config[settings.DAGMAN_AUTO_RESCUE] if wanted is None else wanted
        return max(self.rescue_numbers(), default=0) if automatic else 0

    def rename_rescues_to_old(self, after: int) -> None:
        for number in self.rescue_numbers():
            if number > after:
                os.replace(self.rescue(number), f"{self.rescue(number)}.old")
