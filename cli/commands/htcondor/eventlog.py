"""htcondor eventlog: summarizes the jobs of event logs, as a table, as CSV or as JSON."""

import json
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence

import click

from ....shared.client.log_waiter import log_reader
from ....shared.client.text import csv_text, printable
from ....shared.eventlog.summaries import JobSummaries, JobSummary
from ...options import flag, option, stacked
from ...output.table import duration, print_lines
from .words import WordGroup

Record = Mapping[str, object]

_TIMES = ("Wall Time", "Good Time", "CPU Usage")
# The widths are fixed, since `follow` cannot know its later rows.
_JOB_COLUMNS = {
    "Job ID": 10,
    "Host": 24,
    "Start Time": 16,
    "Evict Time": 16,
    "Evictions": 11,
    **dict.fromkeys(_TIMES, 13),
}
_GROUP_COLUMNS = {
    **dict.fromkeys(("Evictions", *_TIMES, "Job Starts"), 12),
    **dict.fromkeys(("Job Successes", "Job Failures"), 14),
}

_form_options = stacked(
    flag("-csv", "as_csv", help="Print CSV, with times in seconds."),
    flag("-json", "as_json", help="Print JSON, with times in seconds."),
    option(
        "-groupby",
        "--group-by",
        metavar="ATTRIBUTE",
        help="Total the jobs by an attribute in their events, such as SlotName.",
    ),
)


@click.group(cls=WordGroup, refused={"histogram": "Use `condor_watch_q -files LOG`."})
def eventlog() -> None:
    """Summarize the jobs of event logs. No pool is needed."""


@eventlog.command()
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@_form_options
def read(logs: Sequence[str], as_csv: bool, as_json: bool, groupby: str | None) -> None:
    """Print a line for each job: where and when it last ran, its evictions and its CPU time."""
    report = _LogReport(as_csv, as_json, groupby)
    jobs: list[JobSummary] = []
    for log in {os.path.realpath(log): log for log in logs}.values():  # each file once
        summaries = JobSummaries(groupby)
        for event in log_reader(log).read():
            summaries.note(event)
        jobs += summaries.jobs
    if as_json:
        print(json.dumps(report.records(jobs), indent=4))
    else:
        report.print_headings()
        report.print_records(report.records(jobs))


@eventlog.command()
@click.argument("log")
@_form_options
def follow(log: str, as_csv: bool, as_json: bool, groupby: str | None) -> None:
    """Print what `read` does, and then each line again when it changes, until Ctrl-C.

    With -json, each line is an object.
    """
    report = _LogReport(as_csv, as_json, groupby)
    reader, summaries = log_reader(log), JobSummaries(groupby)
    changed = [job for event in reader.read() if (job := summaries.note(event))]
    if not as_json:
        report.print_headings()
    shown: dict[object, Record] = {}
    while True:
        for record in report.records(summaries.jobs if groupby else dict.fromkeys(changed)):
            if shown.get(key := next(iter(record.values()))) != record:
                shown[key] = record
                report.print_records([record])
        sys.stdout.flush()
        reader.wait()
        changed = [job for event in reader.read() if (job := summaries.note(event))]


class _LogReport:
    """Turns jobs into records, one for each job or group, and prints those in the chosen form."""

    def __init__(self, as_csv: bool, as_json: bool, groupby: str | None) -> None:
        if as_csv and as_json:
            raise click.UsageError("-csv and -json cannot go together")
        self._as_csv = as_csv
        self._as_json = as_json
        self._group_heading = "Site" if groupby == "GLIDEIN_ResourceName" else groupby
        heading = self._group_heading
        self._columns = {heading: 24, **_GROUP_COLUMNS} if heading else _JOB_COLUMNS

    def records(self, jobs: Iterable[JobSummary]) -> list[Record]:
        if not self._group_heading:
            return list(map(_job_record, jobs))
        groups: dict[str, list[JobSummary]] = {}
        for job in jobs:
            if job.starts or job.group:
                groups.setdefault(job.group or "undefined", []).append(job)
        return [{self._group_heading: name, **_totals(each)} for name, each in groups.items()]

    def print_headings(self) -> None:
        names = (name if self._as_csv else name.removesuffix(" ID") for name in self._columns)
        self._print_row(names)

    def print_records(self, records: Iterable[Record]) -> None:
        for record in records:
            if self._as_json:
                print(json.dumps(record))
            else:
                self._print_row(self._cell(record, name) for name in self._columns)

    def _cell(self, record: Record, name: str) -> str:
        value = record.get(name, "")
        if self._as_csv or name not in _TIMES or not isinstance(value, int):
            return str(value)
        return duration(value) if self._group_heading or "Evict Time" in record else ""

    def _print_row(self, cells: Iterable[str]) -> None:
        if self._as_csv:
            print(csv_text([map(printable, cells)]), end="")
        else:
            print_lines([" ".join(map(str.ljust, cells, self._columns.values())).rstrip()])


def _job_record(job: JobSummary) -> Record:
    record = {
        "Job ID": str(job.id),
        "Submitted": job.is_submitted,
        "Executed": job.starts > 0,
        "starts": job.starts,
        "Evictions": job.evictions,
        "Host": job.host,
        "Start Time": _moment(job.start),
        "last_exec_time": _moment(job.start),
        "Evict Time": _moment(job.end),
        **dict(zip(_TIMES, (job.wall, job.good, job.cpu), strict=True)),
        "Return Value": job.exit_code,
    }
    return {name: value for name, value in record.items() if value is not None}


def _totals(jobs: Sequence[JobSummary]) -> Record:
    counts = (
        (
            *(job.evictions, job.wall, job.good, job.cpu, job.starts),
            *(job.exit_code == 0, job.has_terminated and job.exit_code != 0),
        )
        for job in jobs
    )
    return dict(zip(_GROUP_COLUMNS, map(sum, zip(*counts, strict=True)), strict=True))


def _moment(seconds: int | None) -> str | None:
    if seconds is None:
        return None
    when = time.localtime(seconds)
    return time.strftime(f"{when.tm_mon}/{when.tm_mday}/%y %H:%M", when)  # Windows has no %-m
