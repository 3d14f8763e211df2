"""The JOBSTATE_LOG: a line for each event of each node, for Pegasus and other monitors."""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...shared.job.ids import JobId
from ...shared.macros import MacroError, Source
from .graph import DagNode, NodeType
from .outputs import DebugLog
from .states import NodeEvent

_NODE_LINE = re.compile(r"[0-9]+ (\S+) ([A-Z_]+) (\S+) \S+ - ([0-9]{1,18})\n")
_RESULTS = ("JOB_SUCCESS", "JOB_FAILURE")
_JOB_ENDS = ("JOB_TERMINATED", "JOB_ABORTED", *_RESULTS)


class JobstateLog:
    """Numbers the tries of the nodes, and appends their events. With no path, it does nothing.

    After a restart, the file itself tells which numbers are taken and which events it has.
    """

    def __init__(self, path: str, log: DebugLog) -> None:
        self._path = path
        self._log = log
        self._is_recovering = False
        self._last_sequence = 0
        self._sequences: dict[tuple[str, int], int] = {}  # by node and number of retries
        # By sequence number, the latest event of each job. It goes once the try's jobs have ended.
        self._latest: defaultdict[int, dict[str, str]] = defaultdict(dict)
        self._tags: dict[int, str] = {}
        self._is_mid_line = False

    def start(self, dagman: JobId, *, is_recovery: bool, is_rescue: bool) -> None:
        with suppress(OSError):
            if os.path.isfile(self._path):
                self._read()
        if not is_recovery:
            self._forget_tries()
            if not is_rescue:
                self._last_sequence = 0
        self._is_recovering = is_recovery
        self._write_internal(f"DAGMAN_STARTED {dagman}", *["RECOVERY_STARTED"] * is_recovery)

    def end_recovery(self) -> None:
        if self._is_recovering:
            self._is_recovering = False
            self._write_internal("RECOVERY_FINISHED")

    def finish(self, exit_code: int) -> None:
        self.end_recovery()
        self._write_internal(f"DAGMAN_FINISHED {exit_code}")

    def write(self, events: Sequence[NodeEvent]) -> None:
        self._append(list(self._lines(events)))

    def _lines(self, events: Sequence[NodeEvent]) -> Iterator[str]:
        for node, retries, name, job, when in events:
            if (node.name, retries) not in self._sequences:
                self._last_sequence += 1
                self._sequences[node.name, retries] = self._last_sequence
            sequence = self._sequences[node.name, retries]
            if self._is_new(sequence, name, job):
                if sequence not in self._tags:
                    self._tags[sequence] = _job_tag(node)
                tag = self._tags[sequence]
                yield f"{int(when or time.time())} {node.name} {name} {job} {tag} - {sequence}"
            if name in _RESULTS:
                del self._latest[sequence]

    def _is_new(self, sequence: int, name: str, job: str) -> bool:
        """Note an event. Those that a job's ad implies may be in the file already."""
        if "SCRIPT" in name or name in ("SUBMIT_FAILURE", "PRESKIP"):
            return True
        latest = self._latest[sequence].get(job)
        if latest and (name in (latest, "SUBMIT") or latest in _JOB_ENDS):
            return False
        self._latest[sequence][job] = name
        return True

    def _read(self) -> None:
        tries, seen = Counter[str](), set[int]()
        follows_start = False
        with open(self._path, encoding="utf-8", errors="surrogateescape") as file:
            for line in file:
                if follows_start and "*** RECOVERY_STARTED " not in line:  # a new run began
                    self._forget_tries()
                    tries, seen = Counter(), set()
                follows_start = "*** DAGMAN_STARTED " in line
                self._is_mid_line = not line.endswith("\n")
                if match := _NODE_LINE.fullmatch(line):
                    node, name, job, sequence = match[1], match[2], match[3], int(match[4])
                    self._last_sequence = max(self._last_sequence, sequence)
                    self._is_new(sequence, name, job)
                    if sequence not in seen:
                        seen.add(sequence)
                        self._sequences[node, tries[node]] = sequence
                        tries[node] += 1
        if follows_start:
            self._forget_tries()

    def _forget_tries(self) -> None:
        self._sequences.clear()
        self._latest.clear()

    def _write_internal(self, *texts: str) -> None:
        self._append([f"{int(time.time())} INTERNAL *** {text} ***" for text in texts])

    def _append(self, lines: list[str]) -> None:
        if not (self._path and lines):
            return
        with (
            self._log.warning_if_unwritable(self._path),
            open(self._path, "a", encoding="utf-8", errors="surrogateescape") as file,
        ):
            file.write("\n" * self._is_mid_line + "".join(f"{line}\n" for line in lines))
            self._is_mid_line = False


def _job_tag(node: DagNode) -> str:
    """The value of `+pegasus_site`, or of the key that `+job_tag_name` names, as it is written."""
    values = {}
    with suppress(MacroError):  # a PRE script may yet write the file
        if node.kind is not NodeType.SUBDAG:
            path = os.path.join(node.directory, node.file)
            for line in Source(node.inline.text, path) if node.inline else Source.from_file(path):
                key, _, value = line.text.partition("=")
                values[_normal_key(key)] = value.strip().strip('"')
    key = _normal_key(values.get("+job_tag_name", "+pegasus_site"))
    return "_".join(values.get(key, "").split()) or "-"


def _normal_key(key: str) -> str:
    return re.sub(r"^my\.", "+", key.strip().lower())
