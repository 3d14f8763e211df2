"""What condor_q -analyze and -better-analyze say."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ...shared.classad import ClassAd
from ...shared.classad.formats import to_old_syntax
from ...shared.client import match_analysis
from ...shared.client.job_ads import job_id
from ...shared.job.status import JobStatus
from ...shared.matching.fit import job_accepts, slot_accepts
from ..output.table import Column, table

_LINE_WIDTH = 80
_UNITS = {"requestdisk": " (kb)", "requestmemory": " (mb)"}
_STATES: dict[int, str] = {
    JobStatus.RUNNING: "running",
    JobStatus.REMOVED: "removed",
    JobStatus.COMPLETED: "completed",
    JobStatus.HELD: "held",
    JobStatus.TRANSFERRING_OUTPUT: "transferring output",
    JobStatus.SUSPENDED: "suspended",
}
_VERDICTS = {
    match_analysis.MatchVerdict.REJECTED_BY_JOB: "are rejected by your job's requirements",
    match_analysis.MatchVerdict.REJECTS_JOB: "reject your job because of their own requirements",
    match_analysis.MatchVerdict.RUNNING_OWN_JOBS: "match and are already running your jobs",
    match_analysis.MatchVerdict.SERVING_OTHERS: "match but are serving other users",
    match_analysis.MatchVerdict.AVAILABLE: "are able to run your job",
}
# The spelling is HTCondor's.
_ADVICE = {
    match_analysis.MatchVerdict.REJECTED_BY_JOB: "No machines matched the jobs's constraints",
    match_analysis.MatchVerdict.REJECTS_JOB: "Job did not match any machines's constraints",
}


def analysis_lines(
    jobs: Sequence[ClassAd], slots: Sequence[ClassAd], detailed: bool
) -> Iterator[str]:
    findings = {}
    for group in match_analysis.group_like_jobs(jobs, slots):
        found = (
            match_analysis.machine_verdicts(group[0], slots),
            match_analysis.requirement_steps(group[0], slots) if detailed else [],
        )
        findings.update(dict.fromkeys(map(job_id, group), found))
    for job in jobs:
        verdicts, steps = findings[job_id(job)]
        if detailed or max(verdicts.values(), default=0) <= match_analysis.MatchVerdict.REJECTS_JOB:
            yield from _requirements(job)
        if detailed:
            yield from _details(job, steps)
        yield from _state(job)
        yield from _summary(job, verdicts)


def reverse_lines(
    jobs: Sequence[ClassAd], slots: Sequence[ClassAd], detailed: bool
) -> Iterator[str]:
    """For each slot, how many of the jobs it would take, and by which of its conditions."""
    for slot in slots:
        name, text = slot.string("Name"), slot.text("Requirements") or "undefined"
        if text.lower() == "start":
            text = slot.text("Start") or "undefined"
        yield from ("", f"-- Slot: {name} : Analyzing matches for {len(jobs)} Jobs", "")
        yield from ("The Requirements expression for this slot is", "")
        yield from (*_wrapped(to_old_syntax(text)), "")
        if detailed:
            yield "The Requirements expression for this slot reduces to these conditions:"
            yield from _step_table(
                "Jobs",
                match_analysis.requirement_steps(ClassAd({"Requirements": text}, slot), jobs),
            )
            yield ""
        outcomes = [(slot_accepts(slot, job), job_accepts(job, slot)) for job in jobs]
        both = sum(map(all, outcomes))
        yield f"{name}: Run analysis summary of {len(jobs)} jobs."
        share = 100 * both / (len(jobs) or 1)
        yield f"{both:5} ({share:.2f} %) match both slot and job requirements."
        yield f"{sum(taken for taken, _ in outcomes):5} match the requirements of this slot."
        yield f"{sum(wants for _, wants in outcomes):5} have job requirements that match this slot."


def summary_table(jobs: Sequence[ClassAd], slots: Sequence[ClassAd]) -> list[str]:
    """A line for each group of like jobs, counting machines."""
    headings = [
        ("", " JobId", 13),
        (" Autocluster", "Members/Idle", 12),
        ("   Matches", "Requirements", 12),
        ("  Machine", "Rejects Job", 11),
        ("  Running", " Users Job", 11),
        ("  Serving", "Other User", 10),
        ("", "Available", 9),
        ("", "Owner", 5),
    ]
    columns = [
        Column(name, width, ">" if 2 <= index <= 6 else "<")
        for index, (_, name, width) in enumerate(headings)
    ]
    heading, *rows = table(
        columns, [_group_cells(each, slots) for each in match_analysis.group_like_jobs(jobs, slots)]
    )
    return [
        f"Analyzing matches for {len(slots)} slots",
        " ".join(above.ljust(width) for above, _, width in headings).rstrip(),
        heading,
        " ".join("-" * column.width for column in columns),
        *rows,
    ]


def _group_cells(group: Sequence[ClassAd], slots: Sequence[ClassAd]) -> list[str]:
    counts = Counter(match_analysis.machine_verdicts(group[0], slots).values())
    idle = sum(job.integer("JobStatus") == JobStatus.IDLE for job in group)
    rejected, *others = (counts[verdict] for verdict in _VERDICTS)
    numbers = map(str, [counts.total() - rejected, *others])
    return [str(job_id(group[0])), f"{len(group)}/{idle}", *numbers, group[0].string("Owner")]


def _name(job: ClassAd) -> str:
    return "{}.{:03}".format(*job_id(job))


def _long_name(job: ClassAd) -> str:
    return "{:03}.{:03}".format(*job_id(job))


def _requirements(job: ClassAd) -> list[str]:
    text = to_old_syntax(job.text("Requirements") or "undefined")
    return [f"The Requirements expression for job {_name(job)} is", "", *_wrapped(text), ""]


def _wrapped(text: str) -> list[str]:
    """Broken after && and ||, and indented further inside brackets."""
    lines, line, depth = [], "   ", 0
    for piece in text.replace(" && ", " &&\n").replace(" || ", " ||\n").split("\n"):
        if line.strip() and len(line) + len(piece) >= _LINE_WIDTH:
            lines.append(line)
            line = "   " + "  " * min(depth, 10)
        line += f" {piece}"
        depth += piece.count("(") - piece.count(")")
    return [*lines, line]


def _details(job: ClassAd, steps: Sequence[match_analysis.RequirementStep]) -> Iterator[str]:
    if used := match_analysis.attributes_used(job):
        yield from (f"Job {_name(job)} defines the following attributes:", "")
        for name, text in used.items():
            yield f"    {name} = {to_old_syntax(text)}{_UNITS.get(name.lower(), '')}"
        yield ""
    yield f"The Requirements expression for job {_name(job)} reduces to these conditions:"
    yield from _step_table("Slots", steps)


def _step_table(counted: str, steps: Sequence[match_analysis.RequirementStep]) -> Iterator[str]:
    yield from ("", counted.rjust(14), "Step    Matched  Condition", "-----  --------  ---------")
    for step in steps:
        matched = ("always" if step.slots else "never") if step.constant else len(step.slots)
        yield f"{f'[{step.step}]':5} {matched:>9}  {step.text}"


def _state(job: ClassAd) -> Iterator[str]:
    yield ""
    if state := _STATES.get(job.integer("JobStatus")):
        yield from (f"{_long_name(job)}:  Job is {state}.", "")
    if state == "held":
        yield from (f"Hold reason: {job.string('HoldReason')}", "")
    if 0 < (matched := job.integer("LastMatchTime")) < 2**33:
        yield from (f"Last successful match: {time.ctime(matched)}", "")


def _summary(job: ClassAd, verdicts: Mapping[str, match_analysis.MatchVerdict]) -> Iterator[str]:
    counts = Counter(verdicts.values())
    yield ""
    machines = f"Of {len(verdicts)} machines,"
    yield f"{_long_name(job)}:  Run analysis summary ignoring user priority.  {machines}"
    for verdict, wording in _VERDICTS.items():
        yield f"{counts[verdict]:7} {wording}"
    yield ""
    if advice := _ADVICE.get(max(counts, default=match_analysis.MatchVerdict.REJECTED_BY_JOB)):
        yield from ("WARNING:  Be advised:", f"   {advice}", "")
