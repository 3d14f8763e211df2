"""Finds file names that would lose data, within a job and between the jobs of a submission.

It works on finished jobs. As a rule it would read `output`, and so slow down every sweep.
"""

import os
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from ..classad import Attributes, literal
from ..job.cluster import Cluster
from ..job.gangs import NODE_MARK
from ..job.output_names import WANTS_SCRATCH, is_device, job_tag, with_tag
from ..job.status import Universe
from ..transfer.job_files import Entry, entries_of, entry_of, is_url, parents, parse_remaps
from . import keys
from .draft import Draft, Submission, string_of
from .keys import Key
from .rules.files import checks_files

_REMAPS = keys.BY_NAME["transfer_output_remaps"]
_ON_SUBMIT_HOST = (str(Universe.LOCAL.value), str(Universe.SCHEDULER.value))
# All that is read of a job, apart from its `output` and `error`.
_CONTEXT = (
    *("Iwd", "Cmd", "In", "UserLog", "DAGManNodesLog", "JobUniverse", "ShouldTransferFiles"),
    *("TransferInput", "TransferOutput", "TransferOutputRemaps", "PreserveRelativePaths"),
    *("TransferExecutable", "TransferIn", "StreamIn", "StreamOut", "StreamErr", "JarFiles"),
)


class _Context(NamedTuple):
    """What a job's `output` and `error` are checked against. Most of a sweep's jobs share one."""

    iwd: str
    precious: dict[str, str]  # by real path: what the file is to the job
    remapped: dict[Key[str], dict[str, str]]  # the remaps that apply to each stream
    listed: dict[str, str]  # by real path: the names of listed outputs that no remap moves
    may_run_in_place: bool


class FileNames:
    """Refuses names that clash within a job, and parts the outputs that jobs would share."""

    def __init__(self, submission: Submission) -> None:
        self._draft = Draft(submission)  # for messages that name the line
        self._submission = submission
        self._names = {submission.spelling(name): name for name in _CONTEXT}
        self._streams = [
            (key, submission.spelling(key.attribute)) for key in (keys.OUTPUT, keys.ERROR)
        ]
        self._real = submission.checks.real if checks_files(self._draft) else os.path.normpath
        self._usual: dict[int, _Context] = {}  # by cluster
        self._writers: dict[str, Attributes] = {}  # by real path: the first job to write it
        self._returners: dict[str, Attributes] = {}
        self._contents = cache(_contents)
        self._is_special = cache(_is_special)

    def settle(self, cluster: Cluster) -> None:
        """Check the cluster's newest job, and change it if it must be."""
        job, ad = cluster.jobs[-1], cluster.ad
        if not job.keys().isdisjoint(self._names):
            context = self._check(ad, job)
        elif (usual := self._usual.get(cluster.id)) is not None:
            context = usual
        else:
            context = self._usual[cluster.id] = self._check(ad, job)
        for key, attribute in self._streams:
            if (text := job.get(attribute) or ad.get(attribute, '""')) != '"/dev/null"':
                self._settle_stream(cluster, context, key, attribute, string_of(text))
        for path, name in context.listed.items():
            if (first := self._returners.setdefault(path, job)) is not job:
                self._part_listed(context, name, first, job)

    def _settle_stream(
        self, cluster: Cluster, context: _Context, key: Key[str], attribute: str, name: str
    ) -> None:
        place = context.remapped[key].get(name, name)
        if not place or is_device(place) or "$$(" in place or NODE_MARK in place:
            return
        path, job = self._path(context.iwd, place), cluster.jobs[-1]
        if what := context.precious.get(path):
            raise self._draft.error(key, f"{key.name} = {name} would overwrite {what}")
        if self._writers.setdefault(path, job) is job or place != name or self._is_special(path):
            return
        own = with_tag(name, job_tag(cluster.id, len(cluster.jobs) - 1))
        if not self._submission.options.dry_run:
            job[attribute] = literal(own)
        self._draft.warn(
            key,
            f"several jobs have {key.name} = {name}. The first writes that file, and each of the "
            f"others its own, such as {own}. To choose the names, use $(Process)",
        )

    def _part_listed(
        self, context: _Context, name: str, first: Attributes, job: Attributes
    ) -> None:
        if context.may_run_in_place:
            first[WANTS_SCRATCH] = job[WANTS_SCRATCH] = "true"
        where = "Each runs in a scratch folder, and" if context.may_run_in_place else "Of these,"
        self._draft.warn(
            keys.OUTPUT_FILES,
            f"several jobs return {name}. {where} the first to return a file gets its name. The "
            f"others' are named like {with_tag(name, 'jobCLUSTER.PROC')}. To choose the names, "
            "use transfer_output_remaps",
        )

    def _check(self, ad: Attributes, job: Attributes) -> _Context:
        texts = {name: job.get(own) or ad.get(own, "") for own, name in self._names.items()}
        iwd, mode = string_of(texts["Iwd"]), string_of(texts["ShouldTransferFiles"]).upper()
        transfers = mode != "NO" and texts["JobUniverse"] not in _ON_SUBMIT_HOST
        keeps_paths = texts["PreserveRelativePaths"] == "true"
        cmd, stdin = string_of(texts["Cmd"]), string_of(texts["In"])
        listed_inputs = entries_of(string_of(texts["TransferInput"]), keeps_paths)
        if texts["JobUniverse"] == str(Universe.JAVA.value):
            listed_inputs += entries_of(",".join(string_of(texts["JarFiles"]).split()), keeps_paths)
        logs = self._paths(iwd, map(string_of, (texts["UserLog"], texts["DAGManNodesLog"])))
        precious = {
            **dict.fromkeys(self._paths(iwd, (e.source for e in listed_inputs)), "an input file"),
            **dict.fromkeys(self._paths(iwd, [cmd]), "the executable"),
            **dict.fromkeys(self._paths(iwd, [stdin]), "the job's input"),
            **dict.fromkeys(logs, "the event log"),
        }
        remaps = parse_remaps(string_of(texts["TransferOutputRemaps"])) if transfers else {}
        remapped = {
            keys.OUTPUT: {} if texts["StreamOut"] == "true" else remaps,
            keys.ERROR: {} if texts["StreamErr"] == "true" else remaps,
        }
        if not transfers:
            return _Context(iwd, precious, remapped, {}, may_run_in_place=False)
        if cmd and texts["TransferExecutable"] != "false":
            listed_inputs.append(entry_of(cmd))
        if stdin and texts["TransferIn"] != "false" and texts["StreamIn"] != "true":
            listed_inputs.append(entry_of(stdin))
        self._check_inputs(iwd, listed_inputs)
        outputs = entries_of(string_of(texts["TransferOutput"]), keeps_paths)
        listed = self._check_outputs(iwd, outputs, remaps, logs)
        return _Context(iwd, precious, remapped, listed, mode == "IF_NEEDED" and not remaps)

    def _check_inputs(self, iwd: str, entries: Iterable[Entry]) -> None:
        sources: dict[str, str] = {}
        waiting = list(entries)
        for source, name in waiting:
            if not name and not is_url(source):
                waiting += self._inside(iwd, source, name)
            elif (first := sources.setdefault(name, source)) == source:
                continue
            elif all(os.path.isdir(os.path.join(iwd, each)) for each in (first, source)):
                if self._path(iwd, first) != self._path(iwd, source):  # they are merged
                    waiting += self._inside(iwd, first, name) + self._inside(iwd, source, name)
            elif (
                is_url(first) or is_url(source) or self._path(iwd, first) != self._path(iwd, source)
            ):
                raise self._clash(keys.INPUT_FILES, first, source, f"arrive as {name}")

    def _inside(self, iwd: str, folder: str, name: str) -> list[Entry]:
        path = os.path.join(iwd, folder)
        if name and os.path.islink(path):  # it may lead in a circle; the transfer looks further
            return []
        return [
            Entry(os.path.join(folder, each), os.path.join(name, each))
            for each in self._contents(path)
        ]

    def _check_outputs(
        self, iwd: str, entries: Iterable[Entry], remaps: dict[str, str], logs: list[str]
    ) -> dict[str, str]:
        sources: dict[str, str] = {}
        names: dict[str, str] = {}
        listed = {}
        for source, name in (entry for entry in entries if entry.name):
            first = sources.setdefault(name, source)
            if os.path.normpath(first) != os.path.normpath(source):
                raise self._clash(keys.OUTPUT_FILES, first, source, f"come back as {name}")
            place = remaps.get(name, name)
            if is_url(place) or is_device(place) or place.endswith("/") or "$$(" in place:
                continue
            path, key = self._path(iwd, place), _REMAPS if name in remaps else keys.OUTPUT_FILES
            if path in logs:
                raise self._draft.error(key, f"the output {source} would overwrite the event log")
            if self._submission.checks.is_folder(path):
                continue  # what goes inside it may have any names
            if (other := names.setdefault(path, name)) != name and remaps.keys() & {name, other}:
                raise self._draft.error(_REMAPS, f"{other} and {name} would both become {place}")
            if not remaps.keys() & {name, *parents(name)}:
                listed[path] = name
        return listed

    def _clash(self, key: Key[Any], first: str, second: str, fate: str) -> Exception:
        advice = "rename one, or keep their folders with preserve_relative_paths = true"
        return self._draft.error(key, f"{first} and {second} would both {fate}; {advice}")

    def _path(self, iwd: str, name: str) -> str:
        return self._real(name if name[0] == "/" else f"{iwd}/{name}")

    def _paths(self, iwd: str, names: Iterable[str]) -> list[str]:
        return [self._path(iwd, n) for n in names if n and not is_device(n) and not is_url(n)]


def _contents(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _is_special(path: str) -> bool:
    """Such as a pipe, or a link to /dev/null."""
    return os.path.exists(path) and not os.path.isfile(path)
