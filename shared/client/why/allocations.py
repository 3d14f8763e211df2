"""Diagnoses an idle job that a worker in a batch system's allocation could run."""

from collections.abc import Sequence

from ...protocol.client.pool import WorkerSource
from .explanation import Diagnosis, Fact, Suggestion

_LIST = Suggestion("To see the sources of workers", "kuntur workers list")


def diagnose_awaiting_worker(sources: Sequence[WorkerSource]) -> Diagnosis:
    """`sources` are those whose allocations would suit the job."""
    first, *others = sorted(sources, key=lambda s: (s.state != "waiting", s.state == "failed"))
    cause, summary = "allocation", f"It is {first.text}."
    if first.state == "failed":
        cause, summary = "source-failed", f"Its source of workers, {first.name}: {first.text}."
    elif first.state != "waiting":
        summary = f"It needs a new allocation from the source {first.name}: {first.text}."
    facts: dict[str, Fact] = {"source": first.name}
    return Diagnosis("idle", cause, summary, source_lines(others), [_LIST], facts)


def source_lines(sources: Sequence[WorkerSource]) -> list[str]:
    return [f"Source {source.name}: {source.text}." for source in sources]
