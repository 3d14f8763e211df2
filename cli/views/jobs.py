"""Tables with a line for each job: those of condor_q and of condor_history."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple

from ...shared.classad import ClassAd, references
from ...shared.job.status import ON_A_MACHINE, JobStatus, Universe
from ..output.table import Column, date, duration, table
from ..selecting import job_id

Clock = Literal["current", "cumulative", "cpu"]

RUN_TIME_NEEDS = (
    *("JobStatus", "ShadowBday", "ServerTime"),
    *("RemoteWallClockTime", "LastRemoteWallClockTime"),
)
_LETTERS = dict(enumerate("UIRXCH>S"))
_UNIVERSES = {universe.value: universe.name.capitalize() for universe in Universe}
_OWNER_WIDTH = 14


class Field(NamedTuple):
    column: Column
    show: Callable[[ClassAd], str]
    needs: Sequence[str]


def projection(fields: Sequence[Field]) -> list[str]:
    return ["ClusterId", "ProcId", *(name for field in fields for name in field.needs)]


def job_table(fields: Sequence[Field], jobs: Iterable[ClassAd]) -> Iterator[str]:
    rows = list(_rows([_number("", "ClusterId"), _PROC, *fields], jobs))
    before = max(4, max((len(row[0]) for row in rows), default=0))
    for row in rows:
        row[:2] = [f"{row[0].rjust(before)}.{row[1]}"]
    return table([Column(" ID", before + 4), *(field.column for field in fields)], rows)


def _rows(fields: Sequence[Field], jobs: Iterable[ClassAd]) -> Iterator[list[str]]:
    """Most cells are the same throughout a cluster, and are worked out once for it."""
    for _, family in groupby(jobs, attrgetter("parent")):
        firsts: dict[tuple[str, ...], list[str]] = {}
        varying: dict[tuple[str, ...], list[tuple[int, Field]]] = {}
        for job in family:
            if (names := job.own_names()) not in firsts:
                firsts[names] = [field.show(job) for field in fields]
                yield firsts[names].copy()
                continue
            if names not in varying:
                varying[names] = _varying(fields, job)
            row = firsts[names].copy()
            for place, field in varying[names]:
                row[place] = field.show(job)
            yield row


def _varying(fields: Sequence[Field], job: ClassAd) -> list[tuple[int, Field]]:
    """Those that may differ among ads of this parent that have the same names of their own."""
    own = set(map(str.lower, job.own_names()))
    return [
        (place, field)
        for place, field in enumerate(fields)
        if not all(own.isdisjoint(names) for names in references(job, field.needs))
    ]


def all_fields(clock: Clock) -> list[Field]:
    return [_OWNER, _SUBMITTED, _time_field(clock), _STATE, _PRIORITY, _SIZE, _COMMAND]


def running_fields(clock: Clock) -> list[Field]:
    return [_OWNER, _SUBMITTED, _time_field(clock), _text("HOST(S)", "RemoteHost")]


def held_fields(codes: bool = False) -> list[Field]:
    numbers = [_number("CODE", "HoldReasonCode"), _number("SUBCODE", "HoldReasonSubCode")]
    since = _date("HELD_SINCE", "EnteredCurrentStatus")
    return [_OWNER, since, *(numbers if codes else ()), _text("HOLD_REASON", "HoldReason")]


def idle_fields() -> list[Field]:
    return [
        _OWNER,
        Field(Column("UNIVERSE", 9), _universe, ["JobUniverse"]),
        _number("CPUS", "RequestCpus"),
        _number("MEMORY", "RequestMemory"),
        _number("STARTS", "NumJobStarts"),
        _text("LAST_HOST", "LastRemoteHost", "undefined"),
    ]


def _text(heading: str, name: str, default: str = "") -> Field:
    return Field(Column(heading), lambda job: job.string(name, default), [name])


def _number(heading: str, name: str) -> Field:
    return Field(Column(heading, align=">"), lambda job: str(job.integer(name)), [name])


def _date(heading: str, name: str) -> Field:
    return Field(Column(heading, 11), lambda job: date(job.integer(name)), [name])


def _time_field(clock: Clock) -> Field:
    if clock == "cpu":
        column = Column("    CPU_TIME", align=">")
        return Field(column, lambda job: duration(job.integer("RemoteUserCpu")), ["RemoteUserCpu"])
    return Field(
        Column("    RUN_TIME", align=">"),
        lambda job: duration(run_seconds(job, clock == "cumulative")),
        RUN_TIME_NEEDS,
    )


def run_seconds(job: ClassAd, cumulative: bool) -> int:
    """Of the current run or else the last one; or of them all."""
    earlier = job.integer("RemoteWallClockTime") if cumulative else 0
    if job.integer("JobStatus") in ON_A_MACHINE and (start := job.integer("ShadowBday")):
        return earlier + job.integer("ServerTime") - start
    return earlier if cumulative else job.integer("LastRemoteWallClockTime")


def _proc(job: ClassAd) -> str:
    """Each job has another text, which is not worth parsing."""
    text = job.find("procid") or ""
    return text if text.isdecimal() else str(job.integer("ProcId"))


def _universe(job: ClassAd) -> str:
    return _UNIVERSES.get(job.integer("JobUniverse"), "Unknown")


def _state(job: ClassAd) -> str:
    status = job.integer("JobStatus")
    if status == JobStatus.RUNNING and job.boolean("TransferringInput"):
        return "<"
    returning = status == JobStatus.RUNNING and job.boolean("TransferringOutput")
    return (
        " >" if returning or status == JobStatus.TRANSFERRING_OUTPUT else _LETTERS.get(status, "?")
    )


def _megabytes(job: ClassAd) -> str:
    used = job.real("MemoryUsage", -1.0)
    return f"{used if used >= 0 else job.real('ImageSize') / 1024:.1f}"


def _with_arguments(program: str, job: ClassAd) -> str:
    arguments = job.string("Args") or job.string("Arguments")
    return f"{program} {arguments}" if arguments else program


def _command(job: ClassAd) -> str:
    if description := job.string("JobDescription"):
        return f"({description})"
    return _with_arguments(job.string("Cmd").rpartition("/")[2], job)


_PROC = Field(Column(""), _proc, ["ProcId"])
_OWNER = Field(
    Column("OWNER", _OWNER_WIDTH), lambda job: job.string("Owner")[:_OWNER_WIDTH], ["Owner"]
)
_SUBMITTED = _date("  SUBMITTED", "QDate")
_STATE = Field(Column("ST"), _state, ["JobStatus", "TransferringInput", "TransferringOutput"])
_PRIORITY = Field(Column("PRI"), lambda job: str(job.integer("JobPrio")), ["JobPrio"])
_SIZE = Field(Column("SIZE", align=">"), _megabytes, ["MemoryUsage", "ImageSize"])
_COMMAND = Field(Column("CMD"), _command, ["JobDescription", "Cmd", "Args", "Arguments"])

HISTORY_PROJECTION = [
    *("ClusterId", "ProcId", "Owner", "QDate", "RemoteWallClockTime", "JobStatus"),
    *("CompletionDate", "Cmd", "Args", "Arguments"),
]
_HISTORY_LINE = "{:7} {:14} {:11} {:12} {:2} {:11} {:15}"


def history_table(jobs: Iterable[ClassAd]) -> Iterator[str]:
    """Its columns are fixed, so that a long history is shown as it is read."""
    yield _HISTORY_LINE.format(" ID", "OWNER", "SUBMITTED", "RUN_TIME", "ST", "COMPLETED", "CMD")
    for job in jobs:
        seconds, completed = job.integer("RemoteWallClockTime"), job.integer("CompletionDate")
        yield _HISTORY_LINE.format(
            str(job_id(job)),
            job.string("Owner"),
            date(job.integer("QDate")),
            duration(seconds).rjust(12) if seconds else "",
            _LETTERS.get(job.integer("JobStatus"), "?"),
            date(completed) if completed else "",
            _with_arguments(job.string("Cmd"), job),
        )
