"""The entries of the Redis stream of log events, which the schedd writes and others follow."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, Self

from ..shared.eventlog.events import Event, EventType
from ..shared.job.ids import JobId
from .json_text import from_json, to_json


class LogFile(NamedTuple):
    """An event log that an entry is to be written to."""

    path: str  # absolute, unless the entry is `in_spool`
    style: str  # as `eventlog.render` takes it


# A sweep's jobs mostly share their logs.
@lru_cache(maxsize=256)
def _logs_text(logs: tuple[LogFile, ...]) -> str:
    return json.dumps(logs)


@lru_cache(maxsize=256)
def _logs_in(text: str) -> tuple[LogFile, ...]:
    return tuple(LogFile(*log) for log in json.loads(text))


class StreamEntry(NamedTuple):
    """One log event in the stream, with its owner and the logs that it goes to."""

    event: Event
    owner: str
    logs: tuple[LogFile, ...]
    # It stands for the same event of this many jobs, from the event's own ProcId upwards.
    jobs: int = 1
    dag: int = 0  # the cluster of the DAG whose node they are
    umask: int | None = None  # with a submit event, which makes a missing log and its folders
    in_spool: bool = False  # whether its logs' paths are beneath SPOOL/spooled

    @property
    def log_owner(self) -> str:
        """As whom its logs are written. Empty for the daemons' own account."""
        return "" if self.in_spool else self.owner

    def events(self) -> Iterator[Event]:
        yield self.event
        for offset in range(1, self.jobs):
            yield self.event._replace(proc=self.event.proc + offset)

    def to_fields(self) -> dict[str, str]:
        event = self.event
        fields = {
            "job": f"{event.cluster}.{event.proc}",
            "jobs": str(self.jobs),
            "event": event.type.name,
            "time": f"{event.time:.3f}",
            "owner": self.owner,
            "logs": _logs_text(self.logs),
            "details": to_json(event.details),
        }
        if self.dag:
            fields["dag"] = str(self.dag)
        if self.umask is not None:
            fields["umask"] = str(self.umask)
        if self.in_spool:
            fields["in_spool"] = "1"
        return fields

    @classmethod
    def from_fields(cls, fields: Mapping[str, str]) -> Self:
        event = Event(
            EventType[fields["event"]],
            *JobId.parse(fields["job"]),
            float(fields["time"]),
            from_json(fields["details"]),
        )
        logs = _logs_in(fields["logs"])
        dag, umask = int(fields.get("dag", 0)), int(fields["umask"]) if "umask" in fields else None
        jobs, in_spool = int(fields["jobs"]), "in_spool" in fields
        return cls(event, fields["owner"], logs, jobs, dag, umask, in_spool)
