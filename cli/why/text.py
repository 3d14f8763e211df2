"""An answer as lines for a terminal, and as plain data."""

from collections.abc import Iterator
from typing import Any

from .answer import Answer, Group
from .words import some, some_jobs

MOST_GROUPS = 20


def answer_lines(answer: Answer) -> Iterator[str]:
    yield answer.headline
    if answer.kind == "job":
        yield from group_lines(answer.groups[0])
        return
    for group in answer.groups[:MOST_GROUPS]:
        who = some(group.nodes) if group.nodes else some_jobs(group.jobs)
        if group.nodes and group.jobs:
            who += f" ({some_jobs(group.jobs)})"
        number = f"{group.size:,} " if group.size else ""
        yield ""
        yield f"{number}{group.finding.state} [{group.finding.name}]" + (f": {who}" if who else "")
        if group.finding.state != "done" or "output_notice" in group.finding.facts:
            yield from group_lines(group)
    if rest := answer.groups[MOST_GROUPS:]:
        yield ""
        yield f"And {some(group.finding.name for group in rest)}; --group NAME or --json has them."
    if answer.consumption:
        yield from ("", *answer.consumption.lines())


def group_lines(group: Group) -> Iterator[str]:
    finding = group.finding
    yield from (f"  {line}" for line in (finding.summary, *finding.details))
    if stderr := group.stderr:
        yield f"  Its stderr, {stderr.path}, {'ends:' if stderr.lines else 'is empty.'}"
        yield from (f"  | {line}" for line in stderr.lines)
    for remedy in finding.remedies:
        yield from (f"  {remedy.purpose}:", f"    {remedy.command}")


def as_plain(answer: Answer) -> dict[str, Any]:
    plain = {**answer._asdict(), "groups": list(map(_plain_group, answer.groups))}
    if used := answer.consumption:
        plain["consumption"] = {"jobs": used.jobs, "uses": [use._asdict() for use in used.uses]}
    return plain


def _plain_group(group: Group) -> dict[str, Any]:
    finding, stderr = group.finding, group.stderr
    return {
        "name": finding.name,
        "state": finding.state,
        "cause": finding.cause,
        "summary": finding.summary,
        "details": list(finding.details),
        "facts": dict(finding.facts),
        "stderr": stderr and {"job": str(stderr.job), "path": stderr.path, "lines": stderr.lines},
        "remedies": [remedy._asdict() for remedy in finding.remedies],
        "count": group.size,
        "jobs": list(map(str, group.jobs)),
        "nodes": list(group.nodes),
    }
