"""Finds files that would overwrite each other, within a job and between a submission's jobs.

It works on finished jobs. As one of the rules it would read `output`, and so slow down every sweep.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from ..classad import Attributes, literal
from ..job.gangs import NODE_MARK
from ..job.job_files import ListedFile, entries_of, entry_of, is_url, parents, parse_remaps
from ..job.output_names import WANTS_SCRATCH, is_device, job_tag, with_tag
from ..job.status import Universe
from ..job.submission import Cluster
from . import keys
from .draft import JobDraft, Submission, string_of
from .keys import SubmitKey
from .rules.files import checks_files
from .rules.universes import ON_SUBMIT_HOST

_ON_SUBMIT_HOST = [str(universe.value) for universe in ON_SUBMIT_HOST]
_NULL = '"/dev/null"'
# The attributes that are read, apart from Out and Err, in the order of the methods' parameters.
_PLACEMENT = ("Iwd", "JobUniverse", "ShouldTransferFiles", "PreserveRelativePaths")
_INPUTS = ("Cmd", "TransferExecutable", "In", "TransferIn", "StreamIn", "TransferInput", "JarFiles")
_OUTPUTS = ("TransferOutput", "TransferOutputRemaps", "OutputDirectory", "OutputDestination")
_LOGS = ("UserLog", "DAGManNodesLog")
_STREAMS = ((keys.OUTPUT, "StreamOut"), (keys.ERROR, "StreamErr"))

Texts = tuple[str, ...]


class _Placement(NamedTuple):
    """Where a job runs, and how its files are named there."""

    iwd: str
    is_java: bool
    mode: str  # NO for a job that runs on the submit host
    keeps_paths: bool


class _JobPaths(NamedTuple):
    """A job's files other than `output` and `error`, by real path. Most of a sweep share one."""

    placement: _Placement
    output_folder: str
    inputs: dict[str, str]  # what each is to the job
    logs: list[str]
    remaps: dict[str, str]
    listed: dict[str, str]  # the names of the listed outputs that no remap moves
    # By folder as written: its writers, and the names in it that need the full check.
    known_folders: dict[str, tuple[dict[str, Attributes], set[str]]]


class ClaimedFiles:
    """For each file that a submission's jobs write, the first such job."""

    def __init__(self) -> None:
        # Of `output` and `error`, by real folder and name.
        self.writers: defaultdict[str, dict[str, Attributes]] = defaultdict(dict)
        self.returners: dict[str, Attributes] = {}  # of listed outputs, by real path


class NameClashChecker:
    """Refuses names that clash within a job, and renames the outputs that jobs would share."""

    def __init__(self, submission: Submission, claimed: ClaimedFiles) -> None:
        self._draft = JobDraft(submission)  # for messages that name the line
        self._submission = submission
        self._checks = submission.checks
        groups = [
            [*map(submission.spelling, group)] for group in (_PLACEMENT, _INPUTS, _OUTPUTS, _LOGS)
        ]
        self._unset = {name: "" for group in groups for name in group}
        self._read = frozenset(self._unset)
        self._getters = [itemgetter(*group) for group in groups]
        self._streams = [(submission.spelling(key.attribute), key, live) for key, live in _STREAMS]
        self._real = self._checks.real if checks_files(self._draft) else os.path.normpath
        self._cluster: Cluster | None = None
        self._writers, self._returners = claimed.writers, claimed.returners
        self._contents, self._is_special = cache(_contents), cache(_is_special)
        self._placement_of, self._logs_of = lru_cache(_placement_of), lru_cache(self._find_logs)
        self._inputs_of, self._path = lru_cache(self._check_inputs), lru_cache(self._find_path)

    def check(self, cluster: Cluster, job: Attributes) -> None:
        """Check the cluster's newest job, and change it if it must be."""
        if cluster is not self._cluster:
            self._cluster = cluster
            self._texts = {name: cluster.ad.get(name, "") for name in self._read}
            self._usual = self._find_paths(self._texts)
        context = self._usual if self._read.isdisjoint(job) else self._find_paths(self._texts | job)
        for attribute, key, live in self._streams:
            text = job.get(attribute) or cluster.ad.get(attribute, _NULL)
            if text == _NULL:
                continue
            start = text.rfind("/") + 1 or 1
            known, name = context.known_folders.get(text[1:start]), text[start:-1]
            if (
                known is None
                or name in known[1]
                or "\\" in name
                or known[0].setdefault(name, job) is not job
            ):
                is_live = (job.get(live) or cluster.ad.get(live)) == "true"
                self._check_stream(cluster, context, key, string_of(text), is_live)
        if context.listed:
            self._check_listed(context, job)

    def _check_stream(
        self, cluster: Cluster, context: _JobPaths, key: SubmitKey[str], name: str, is_live: bool
    ) -> None:
        place = name if is_live else context.remaps.get(name, name)
        whole = os.path.join(context.output_folder, place)
        if not place or is_device(place) or "$$(" in whole or NODE_MARK in whole:
            return
        path, job = self._path(context.output_folder, place), cluster.jobs[-1]
        if what := "the event log" if path in context.logs else context.inputs.get(path):
            raise self._draft.error(key, f"{key.name} = {name} would overwrite {what}")
        if context is self._usual and not context.remaps:
            self._learn_folder(context, name[: name.rfind("/") + 1])
        folder, _, base = path.rpartition("/")
        is_first = self._writers[folder].setdefault(base, job) is job
        if is_first or place != name or self._is_special(path):
            return  # the shadow keeps remapped files apart
        own = with_tag(name, job_tag(cluster.id, len(cluster.jobs) - 1))
        if not self._submission.options.dry_run:
            job[self._submission.spelling(key.attribute)] = literal(own)
        self._draft.warn(
            key,
            f"several jobs have {key.name} = {name}. The first writes that file, and each of the "
            f"others its own, such as {own}. To choose the names, use $(Process)",
        )

    def _learn_folder(self, context: _JobPaths, folder: str) -> None:
        """Record a folder's links, so that a new name in it needs no call to the file system."""
        if folder not in context.known_folders:
            links = self._checks.links_in(os.path.join(context.output_folder, folder))
            if links is not None:
                real = self._path(context.output_folder, folder + ".").rstrip("/")
                suspect = {*links, *map(os.path.basename, [*context.inputs, *context.logs])}
                context.known_folders[folder] = self._writers[real], suspect

    def _check_listed(self, context: _JobPaths, job: Attributes) -> None:
        may_run_in_place = context.placement.mode == "IF_NEEDED" and not context.remaps
        for path, name in context.listed.items():
            if (first := self._returners.setdefault(path, job)) is job:
                continue
            if may_run_in_place:
                first[WANTS_SCRATCH] = job[WANTS_SCRATCH] = "true"
            if not self._submission.has_warned(keys.OUTPUT_FILES):
                where = ", so each runs in a scratch folder" if may_run_in_place else ""
                self._draft.warn(
                    keys.OUTPUT_FILES,
                    f"several jobs return {name}{where}. The first to return a file gets its "
                    f"name, and the others' are named like {with_tag(name, 'jobCLUSTER.PROC')}. "
                    "To choose the names, use transfer_output_remaps",
                )

    def _find_paths(self, texts: Attributes) -> _JobPaths:
        of_placement, of_inputs, of_outputs, of_logs = self._getters
        placement = self._placement_of(*of_placement(texts))
        inputs = self._inputs_of(placement, *of_inputs(texts))
        logs = self._logs_of(placement.iwd, of_logs(texts))
        if placement.mode == "NO":
            return _JobPaths(placement, placement.iwd, inputs, logs, {}, {}, {})
        outputs, remaps_text, within, destination = map(string_of, of_outputs(texts))
        folder = os.path.join(placement.iwd, within) if within else placement.iwd
        remaps = parse_remaps(remaps_text) if remaps_text else {}
        listed = self._check_outputs(placement, folder, outputs, remaps, logs) if outputs else {}
        if destination:  # the shadow keeps the jobs' URLs apart
            listed = {}
        return _JobPaths(placement, folder, inputs, logs, remaps, listed, {})

    def _find_logs(self, iwd: str, texts: Texts) -> list[str]:
        return self._paths(iwd, map(string_of, texts))

    def _check_inputs(
        self,
        placement: _Placement,
        cmd: str,
        sends_cmd: str,
        stdin: str,
        sends_stdin: str,
        streams_stdin: str,
        listed: str,
        jars: str,
    ) -> dict[str, str]:
        cmd, stdin, iwd = string_of(cmd), string_of(stdin), placement.iwd
        jar_list = string_of(jars).split() if placement.is_java else []
        entries = entries_of(",".join([string_of(listed), *jar_list]), placement.keeps_paths)
        inputs = dict.fromkeys(self._paths(iwd, (e.source for e in entries)), "an input file")
        inputs |= dict.fromkeys(self._paths(iwd, [cmd]), "the executable")
        inputs |= dict.fromkeys(self._paths(iwd, [stdin]), "the job's input")
        if placement.mode != "NO":
            if cmd and sends_cmd != "false":
                entries.append(entry_of(cmd))
            if stdin and sends_stdin != "false" and streams_stdin != "true":
                entries.append(entry_of(stdin))
            self._check_arrivals(iwd, entries)
        return inputs

    def _check_arrivals(self, iwd: str, entries: list[ListedFile]) -> None:
        sources: dict[str, str] = {}
        for source, name in entries:  # the list grows as folders are opened
            if not name and not is_url(source):
                entries += self._inside(iwd, source, name)
                continue
            first = sources.setdefault(name, source)
            if first == source or self._path(iwd, first) == self._path(iwd, source):
                continue
            if not all(self._checks.is_folder(os.path.join(iwd, each)) for each in (first, source)):
                raise self._clash(keys.INPUT_FILES, first, source, f"arrive as {name}")
            entries += self._inside(iwd, first, name) + self._inside(iwd, source, name)

    def _inside(self, iwd: str, folder: str, name: str) -> list[ListedFile]:
        path = os.path.join(iwd, folder)
        if name and os.path.islink(path):  # it may lead in a circle; the transfer looks further
            return []
        return [
            ListedFile(os.path.join(folder, each), os.path.join(name, each))
            for each in self._contents(path)
        ]

    def _check_outputs(
        self,
        placement: _Placement,
        folder: str,
        outputs: str,
        remaps: dict[str, str],
        logs: list[str],
    ) -> dict[str, str]:
        sources: dict[str, str] = {}
        names: dict[str, str] = {}
        listed = {}
        for source, name in entries_of(outputs, placement.keeps_paths):
            first = sources.setdefault(name, source)
            if name and first != source and os.path.normpath(first) != os.path.normpath(source):
                raise self._clash(keys.OUTPUT_FILES, first, source, f"come back as {name}")
            place = remaps.get(name, name)
            if not name or is_url(place) or is_device(place) or place[-1] == "/" or "$$(" in place:
                continue
            path = self._path(folder, place)
            if path in logs:
                key = keys.OUTPUT_REMAPS if name in remaps else keys.OUTPUT_FILES
                raise self._draft.error(key, f"the output {source} would overwrite the event log")
            if self._checks.is_folder(path):
                continue  # what goes inside it may have any names
            if (other := names.setdefault(path, name)) != name and remaps.keys() & {name, other}:
                raise self._draft.error(
                    keys.OUTPUT_REMAPS, f"{other} and {name} would both become {place}"
                )
            if not remaps or remaps.keys().isdisjoint([name, *parents(name)]):
                listed[path] = name
        return listed

    def _clash(self, key: SubmitKey[Any], first: str, second: str, outcome: str) -> Exception:
        advice = "rename one, or keep their folders with preserve_relative_paths = true"
        return self._draft.error(key, f"{first} and {second} would both {outcome}; {advice}")

    def _find_path(self, iwd: str, name: str) -> str:
        return self._real(name if name[0] == "/" else f"{iwd}/{name}")

    def _paths(self, iwd: str, names: Iterable[str]) -> list[str]:
        return [self._path(iwd, n) for n in names if n and not is_device(n) and not is_url(n)]


def _placement_of(iwd: str, universe: str, mode: str, keeps_paths: str) -> _Placement:
    mode = "NO" if universe in _ON_SUBMIT_HOST else string_of(mode).upper()
    return _Placement(
        string_of(iwd), universe == str(Universe.JAVA.value), mode, keeps_paths == "true"
    )


def _contents(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _is_special(path: str) -> bool:
    """Whether the path is no regular file, but a pipe or a link to /dev/null, say."""
    return os.path.exists(path) and not os.path.isfile(path)
