"""The promises, checked against what the jobs recorded and what users can see.

Each function yields a line for each broken promise. None uses Kuntur's own readers.
"""

import json
import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

SUBMITTED, TERMINATED, ABORTED, HELD = 0, 5, 9, 12
FULL_DISK = "No space left on device"
NO_DESCRIPTORS = "Too many open files"

_EVENT = re.compile(r"(\d{3}) \((\d+)\.(\d+)\.000\) [-\d]+ [:\d]+ .*\n(?:(?:[ \t].*)?\n)*")
_JOB = re.compile(r"\d{3} \(\d+\.\d+\.000\)")
_OUTPUT_WITHOUT_ROOM = re.compile(r"Code (9|12) Subcode 28\n")
# A job's start is recorded in hundredths of a second, and just after it happens.
_SLACK_SECONDS = 0.5


class Past(NamedTuple):
    """A line of the history."""

    job: tuple[int, int]
    status: str
    exit_code: str
    key: str


class Window(NamedTuple):
    """While a fault was under way."""

    worker: str | None
    began: float
    ended: float


class EventLog:
    def __init__(self, text):
        self.events = defaultdict(list)  # by job: each one's number and text
        *records, rest = text.split("...\n")
        self.damaged = [rest] if rest else []
        for record in records:
            if (found := _EVENT.fullmatch(record)) and len(_JOB.findall(record)) == 1:
                self.events[int(found[2]), int(found[3])].append((int(found[1]), record))
            else:
                self.damaged.append(record)

    def holds(self, job):
        return [text for number, text in self.events[job] if number == HELD]

    def outputs_without_room(self, job):
        return sum(bool(_OUTPUT_WITHOUT_ROOM.search(text)) for text in self.holds(job))


def submissions(batches, history, runs):
    """An acknowledged one is whole, a refused one left nothing, and any other is either."""
    counts = Counter(past.key for past in history)
    for batch in batches:
        keys = [batch.key(index) for index in range(len(batch.plans))]
        queued = batch.fate == "acknowledged" or (batch.fate == "unknown" and counts[keys[0]] > 0)
        for key in keys:
            if counts[key] != queued:
                yield f"{key} ({batch.fate}) is in the history {counts[key]} times"
            if (key in runs) != queued:
                yield f"{key} ({batch.fate}) ran {len(runs.get(key, ()))} times"


def endings(log, history, ending):
    """The log begins and ends each of these jobs once, and knows no others."""
    yield from (f"a damaged event: {record[:200]!r}" for record in log.damaged)
    jobs = Counter(past.job for past in history)
    yield from (f"{job} is in the history {n} times" for job, n in jobs.items() if n > 1)
    yield from (
        f"{job} is in the log but not the history" for job in log.events.keys() - jobs.keys()
    )
    expected = ("4", "0") if ending == TERMINATED else ("3", "undefined")
    for past in history:
        numbers = [number for number, _ in log.events[past.job]]
        marks = [number for number in numbers if number in (SUBMITTED, TERMINATED, ABORTED)]
        if marks != [SUBMITTED, ending] or [numbers[0], numbers[-1]] != marks:
            yield f"{past.job} has the events {numbers}"
        if (past.status, past.exit_code) != expected:
            yield f"{past.job} ended with status {past.status} and exit code {past.exit_code}"


def odd_endings(log, history):
    """Odd jobs may end in either way, and their events may say odd things."""
    for past in history:
        numbers = [number for number, _ in log.events[past.job]]
        marks = [number for number in numbers if number in (SUBMITTED, TERMINATED, ABORTED)]
        if marks not in ([SUBMITTED, TERMINATED], [SUBMITTED, ABORTED]):
            yield f"the odd job {past.job} has the events {numbers}"


def overlaps(runs):
    for key, tries in runs.items():
        yield from (f"run {run.id} of {key} overlapped another" for run in tries if not run.alone)


def reruns(runs, excused, endings_of_jobs):
    """A job runs again only if a fault ended its processes, or as often as it is `excused`."""
    for key, tries in runs.items():
        unexplained = [
            run
            for run, successor in pairwise(tries)
            if not any(
                window.worker in (None, run.worker)
                and run.began - _SLACK_SECONDS <= window.ended
                and window.began <= successor.began + _SLACK_SECONDS
                for window in endings_of_jobs
            )
        ]
        if len(unexplained) > excused.get(key, 0):
            yield f"{key} ran again for no good reason, after {unexplained}"


def holds(log, causes):
    """A job is held only for a shortage that there was, and the reason names it."""
    for job in list(log.events):
        for text in log.holds(job):
            if not any(re.search(cause, text) for cause in causes):
                yield f"{job} was held without a true cause: {text!r}"


def outputs(folder, key, plan, run, given):
    """They are whole, and all from `run`."""
    stamp = f"{key} {run.id}\n".encode()
    expected = {
        f"out/{key}.stdout": b"begin " + stamp + b"end " + stamp,
        f"out/{key}.result": stamp + given + stamp,
        **{f"pieces-{key}/{number + 1}": stamp for number in range(plan.pieces)},
    }
    for name, content in expected.items():
        found = (folder / name).read_bytes() if (folder / name).exists() else None
        if found != content:
            seen = "missing" if found is None else f"{len(found)} bytes, from {found[:60]!r}"
            yield f"{name} is not the output of the last run, {run.id}: {seen}"


def crashes(name, log_text):
    """A daemon may give up when it is short of something, and for no other reason."""
    for line in log_text.splitlines():
        if not line.endswith("}"):  # a full disk has cut it short
            continue
        if '"event": "crashed"' in line or '"event": "internal_error"' in line:
            error = json.loads(line).get("exception", "")
            if FULL_DISK not in error and NO_DESCRIPTORS not in error:
                yield f"{name} crashed: {error[-400:]}"
