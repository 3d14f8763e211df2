"""Runs a submit description, making jobs at each queue statement."""

import os
from collections.abc import Callable, Iterable
from itertools import islice

from ..classad import Attributes
from ..config import Config
from ..config.settings import submit as settings
from ..job import gangs
from ..job.submission import Cluster
from ..macros import Location, Source, SourceLine
from ..macros.hints import pasted_character, trailing_comment
from ..system.paths import ad_path
from . import keys, values
from .build_cache import BuildCache
from .description import Description, Item, ItemTable, SubmitOptions
from .draft import Submission
from .factory import JobFactory
from .file_checks import FileChecks
from .macro_table import SubmitTable, unused_warnings
from .name_clashes import ClaimedFiles, NameClashChecker
from .queue_statement import QueueStatement, queue_of_items, queue_of_table, read_queue, skip_queue
from .templates import TemplateReader
from .values import SubmitError
from .variable_recorder import VariableRecorder

MAX_SUBMISSION_CHARACTERS = 2**29
MAX_ITEMS = 2_000_000

_JOBS_PER_GROWTH = 2000
_COMMAND_LINE = "<command line>"
_FILE_KEYS = (keys.EXECUTABLE, keys.INITIALDIR, keys.INPUT, keys.OUTPUT, keys.ERROR, keys.LOG)
_FREE_TEXT_KEYS = ("description", "batch_name", "submit_event_notes", "submit_event_user_notes")


def build(
    description: Description,
    config: Config,
    new_cluster: Callable[[], int],
    options: SubmitOptions | None = None,
    claimed: ClaimedFiles | None = None,
    cache: BuildCache | None = None,
) -> list[Cluster]:
    """Every job of a description. Nothing is queued, and none of the user's files is touched.

    Descriptions that are submitted together share `claimed`, which keeps their outputs apart.
    Those that are much alike are built sooner if they share a `cache`.
    """
    options = options or SubmitOptions()
    table = SubmitTable(config, options.environ, options.directory)
    checks = (cache and cache.checks) or FileChecks()
    submission = Submission(table, config, options, ad_path(_working_folder(options)), checks)
    reader = _SubmitReader(description, submission, new_cluster, claimed or ClaimedFiles(), cache)
    try:
        reader.run()
    finally:
        for warning in reader.warnings:
            submission.warn(warning)
    if not reader.clusters:
        submission.warn(f"{description.name}: its queue statements make no jobs")
    elif options.warn_unused and config[settings.WARN_ON_UNUSED_SUBMIT_FILE_MACROS]:
        for warning in unused_warnings(table, reader.variables.values()):
            submission.warn(warning)
    return reader.clusters


def _working_folder(options: SubmitOptions) -> str:
    """The current folder, by the name that the shell has for it, which other machines may share."""
    try:
        shown = options.environ.get("PWD", "")
        if os.path.isabs(shown) and os.path.isdir(shown):
            same = os.path.samefile(shown, options.directory)
            return os.path.abspath(shown if same else options.directory)
        return os.path.abspath(options.directory)
    except OSError as error:
        raise SubmitError(f"cannot use the current folder: {error.strerror}") from None


class _SubmitReader(TemplateReader):
    """Reads one description, and collects the clusters that its queue statements make."""

    def __init__(
        self,
        description: Description,
        submission: Submission,
        new_cluster: Callable[[], int],
        claimed: ClaimedFiles,
        cache: BuildCache | None,
    ) -> None:
        super().__init__(submission.table)
        self.clusters: list[Cluster] = []
        self.variables: dict[str, tuple[str, Location]] = {}
        self._description = description
        self._submission = submission
        self._new_cluster = new_cluster
        self._max_jobs = submission.config[settings.MAX_JOBS_PER_SUBMISSION]
        self._jobs = 0
        self._characters = 0
        self._queued = False
        self._claimed = claimed
        self._cache = cache
        self._name_clashes: NameClashChecker | None = None
        self._executable: str | None = None
        self._append: list[str] = []
        self._queue = description.queue
        for text in description.append:
            self._add_appended(SourceLine(text.strip(), Location(_COMMAND_LINE)))

    def run(self) -> None:
        description, table = self._description, self._submission.table
        if not description.name.startswith("<"):
            table.provide(SUBMIT_FILE=description.name.replace("$", "$(DOLLAR)"))
        for name, value in description.macros:
            table.define(name, value)
        self.read(Source(description.text, description.name))
        if self._queued:
            return
        if self._queue is None and description.items is None and description.name[0] != "<":
            self.warnings.append(f"{description.name}: there is no queue statement; queueing 1")
        location = Location(_COMMAND_LINE if self._queue else description.name)
        try:
            self._run_queue(self._queue or "", Source("", ""), location, description.items)
        except SubmitError as error:
            raise error.at(location) from None

    def assign(self, name: str, value: str, location: Location) -> None:
        if name.lower() == "queue":
            raise SubmitError("queue takes no `=`; write `queue 5`")
        self.table.define(name, value, location)

    def value_warning(self, name: str, value: str) -> str | None:
        key = keys.BY_NAME.get(name.lower())
        if key is keys.SHELL:  # the shell has comments of its own
            return pasted_character(value)
        if (key and key.name in _FREE_TEXT_KEYS) or name.lower().startswith(("+", "my.")):
            return trailing_comment(value)
        if key in _FILE_KEYS and values.unquoted(value) != value:
            return "its quotes are part of the name; leave them out, even around spaces"
        return super().value_warning(name, value)

    def statement(self, line: SourceLine, source: Source) -> None:
        if line.keyword != "queue":
            return super().statement(line, source)
        if source.name == _COMMAND_LINE:
            raise SubmitError("an appended queue statement has to stand alone")
        if self._queue is not None:
            raise SubmitError("a queue statement is given both here and outside the description")
        text = line.rest
        if self._description.ignores_queue:
            if self._queued:
                raise SubmitError("a job of a set can have only one queue statement")
            if text.strip() not in ("", "1"):
                self.warnings.append(
                    f"{line.location}: what follows `queue` has no effect in a job set, "
                    "which makes one job for each row of its table"
                )
            skip_queue(text, source)
            text = ""
        self._queued = True
        return self._run_queue(text, source, line.location, self._description.items)

    def _add_appended(self, line: SourceLine) -> None:
        if line.keyword != "queue":
            self._append.append(line.text)
        elif self._queue is None:
            self._queue = line.rest
        else:
            raise SubmitError("only one queue statement can be appended")

    def _run_queue(
        self,
        text: str,
        source: Source,
        location: Location,
        items: Iterable[Item] | ItemTable | None,
    ) -> None:
        self.read(Source("\n".join(self._append), _COMMAND_LINE))
        for name, value in self._description.overrides:
            self.table.define(name, value)
        table = self._submission.table
        text = table.expand(text)
        if items is None:
            queue = read_queue(text, source, table, location, MAX_ITEMS)
        elif isinstance(items, ItemTable):
            queue = queue_of_table(text, items, table)
        else:
            queue = queue_of_items(text, items, table, self._max_jobs)
        self.warnings += queue.warnings
        if self._description.first_job_only:
            queue = queue._replace(
                steps=min(queue.steps, 1 - self._jobs), rows=[*islice(queue.rows, 1)]
            )
        self._count(queue.steps * len(queue.rows))
        if queue.steps and queue.rows:
            for name in queue.variables:
                table.declare(name)
                if name not in queue.optional and not self._description.ignores_queue:
                    self.variables.setdefault(name.lower(), (name, location))
            self._make_jobs(queue, self._cluster())

    def _count(self, jobs: int) -> None:
        self._jobs += jobs
        if self._jobs > self._max_jobs:
            raise SubmitError(
                f"queue: more jobs than the limit of {self._max_jobs} (MAX_JOBS_PER_SUBMISSION)"
            )
        allowed = self._submission.options.max_jobs
        if allowed is not None and self._jobs > allowed:
            raise SubmitError(f"queue: more jobs than the {allowed} that -maxjobs allows")

    def _cluster(self) -> Cluster:
        """The current cluster, or a new one if `executable` has changed."""
        table = self._submission.table
        definition = table.definition(keys.EXECUTABLE.name)
        executable = self._static_value(definition.value) if definition else ""
        if executable != self._executable:
            if self.clusters and self._submission.options.single_cluster:
                raise SubmitError("a second executable needs a second cluster (-single-cluster)")
            self._executable = executable
            self.clusters.append(Cluster(self._new_cluster(), {}, []))
            table.provide(Cluster=str(self.clusters[-1].id), ClusterId=str(self.clusters[-1].id))
        return self.clusters[-1]

    def _static_value(self, text: str) -> str:
        try:
            return self.table.expand(text)
        except SubmitError:
            return text  # it needs a job's own macros

    def _job_maker(self, queue: QueueStatement, cluster: Cluster) -> Callable[[], Attributes]:
        """A function that does what `JobFactory.next_job` does, with the cache if that helps."""
        cache, self._cache = self._cache, None
        if cache is None or queue.steps * len(queue.rows) > 1:
            return JobFactory(self._submission, cluster.ad).next_job

        def only_job() -> Attributes:
            cluster.ad.update(cache.first_job(self._submission))
            return {}

        return only_job

    def _make_jobs(self, queue: QueueStatement, cluster: Cluster) -> None:
        table, jobs = self._submission.table, cluster.jobs
        parallel = self._static_value("$(universe)").lower() in ("parallel", *gangs.LAUNCHERS)
        table.provide(Node=gangs.NODE_MARK if parallel else "")
        own = {name.lower() for name in queue.variables}
        process, step_number, row_number = (
            [name for name in names if name not in own and not table.is_assigned(name)]
            for names in (("process", "procid"), ("step",), ("row", "itemindex"))
        )
        next_job = self._job_maker(queue, cluster)
        clashes = self._name_clashes or NameClashChecker(self._submission, self._claimed)
        self._name_clashes = clashes
        on_growth = self._submission.options.on_growth
        recorded = self._submission.options.recorded
        recorder = VariableRecorder(queue, table, {*step_number, *row_number}, recorded)
        for index, row in queue.rows:
            table.variables = variables = dict.fromkeys(own, "")
            variables.update(row)
            for name in row_number:
                variables[name] = str(index)
            for step in range(queue.steps):
                for name in step_number:
                    variables[name] = str(step)
                for name in process:
                    variables[name] = str(len(jobs))
                jobs.append(job := next_job())
                recorder.record(cluster, job)
                clashes.check(cluster, job)
                self._characters += sum(map(len, job.values()))
                if self._characters > MAX_SUBMISSION_CHARACTERS:
                    limit = MAX_SUBMISSION_CHARACTERS >> 20
                    raise SubmitError(f"queue: the jobs are larger than the limit of {limit} MiB")
                if on_growth and not len(jobs) % _JOBS_PER_GROWTH:
                    on_growth(cluster)
        table.variables = {}
