"""What a happening does to a job, gathered without touching the job."""

from typing import Any, Literal

import msgspec

from ....shared.classad import ClassAd, literal
from ....shared.eventlog.events import EventType
from ....shared.job.status import JobStatus
from ..job import Job

Refusal = Literal["already", "wrong_state"]

FINAL = (JobStatus.REMOVED, JobStatus.COMPLETED)


class Change:
    __slots__ = (
        "ad",
        "attempt",
        "events",
        "exact_now",
        "is_edit",
        "leaves",
        "now",
        "status",
        "unset",
    )

    def __init__(self, job: Job, now: float) -> None:
        self.now = int(now)
        self.exact_now = now
        self.ad = ClassAd(parent=job.ad)  # the job as it will be; its own part is what changes
        self.unset: list[str] = []
        self.status = job.status
        self.attempt = job.attempt
        self.events: list[tuple[EventType, dict[str, Any]]] = []
        self.leaves = False
        self.is_edit = False

    def set(self, **values: object) -> None:
        self.ad.update({name: literal(value) for name, value in values.items()})

    def add(self, name: str, amount: float) -> None:
        before = self.ad.integer(name) if isinstance(amount, int) else self.ad.real(name)
        self.ad.set_text(name, literal(before + amount))

    def forget(self, *names: str) -> None:
        for name in names:
            if name in self.ad:
                self.ad.set_text(name, "undefined")
                self.unset.append(name)

    def retire(self, *names: str) -> None:
        """Turn each X into LastX."""
        for name in names:
            if (text := self.ad.text(name)) not in (None, "undefined"):
                self.ad.set_text(f"Last{name}", str(text))
        self.forget(*names)

    def enter(self, status: JobStatus) -> None:
        if status != self.status:
            self.set(
                LastJobStatus=int(self.status), JobStatus=int(status), EnteredCurrentStatus=self.now
            )
            self.status = status

    def revise_attempt(self, **fields: object) -> None:
        if self.attempt is not None:
            self.attempt = msgspec.structs.replace(self.attempt, **fields)

    def log(self, event: EventType, /, **details: object) -> None:
        self.events.append((event, details))
