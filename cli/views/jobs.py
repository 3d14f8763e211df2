"""Tables with a line for each job: condor_q's, its tree of DAGs, and condor_history's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple

from ...shared.classad import ClassAd, references
from ...shared.client.job_ads import RUN_TIME_NEEDS, job_id, run_seconds
from ...shared.job.status import JobStatus, Universe
from ..output.table import Column, date, duration, table

Clock = Literal["current", "cumulative", "cpu"]

_LETTERS = dict(enumerate("UIRXCH>S"))
_UNIVERSES = {universe.value: universe.name.capitalize() for universe in Universe}
_UNIVERSES |= {Universe.PVM: "PVM", Universe.VM: "VM"}
_OWNER_WIDTH = 14
CLOCK_NEEDS = ("RemoteUserCpu", *RUN_TIME_NEEDS)


class JobField(NamedTuple):
    """A column of a job table, the function that fills it, and the attributes that this reads."""

    column: Column
    show: Callable[[ClassAd], str]
    needs: Sequence[str]


def projection(fields: Sequence[JobField]) -> list[str]:
    return ["ClusterId", "ProcId", *(name for field in fields for name in field.needs)]


def job_table(fields: Sequence[JobField], jobs: Iterable[ClassAd]) -> Iterator[str]:
    rows = list(_rows([_number("", "ClusterId"), _PROC, *fields], jobs))
    before = max(4, max((len(row[0]) for row in rows), default=0))
    for row in rows:
        row[:2] = [f"{row[0].rjust(before)}.{row[1]}"]
    return table([Column(" ID", before + 4), *(field.column for field in fields)], rows)


def _rows(fields: Sequence[JobField], jobs: Iterable[ClassAd]) -> Iterator[list[str]]:
    """The cells of each job. Most are the same throughout a cluster, so are worked out once."""
    for _, family in groupby(jobs, attrgetter("parent")):
        firsts: dict[tuple[str, ...], list[str]] = {}
        varying: dict[tuple[str, ...], list[tuple[int, JobField]]] = {}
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


def _varying(fields: Sequence[JobField], job: ClassAd) -> list[tuple[int, JobField]]:
    """The fields that may differ among ads of this parent that set the same names themselves."""
    own = set(map(str.lower, job.own_names()))
    return [
        (place, field)
        for place, field in enumerate(fields)
        if not all(own.isdisjoint(names) for names in references(job, field.needs))
    ]


def all_fields(clock: Clock) -> list[JobField]:
    return [_OWNER, _SUBMITTED, _time_field(clock), STATE, _PRIORITY, _SIZE, COMMAND]


def running_fields(clock: Clock) -> list[JobField]:
    return [_OWNER, _SUBMITTED, _time_field(clock), _text("HOST(S)", "RemoteHost")]


def held_fields(codes: bool = False) -> list[JobField]:
    numbers = [_number("CODE", "HoldReasonCode"), _number("SUBCODE", "HoldReasonSubCode")]
    since = _date("HELD_SINCE", "EnteredCurrentStatus")
    return [_OWNER, since, *(numbers if codes else ()), _text("HOLD_REASON", "HoldReason")]


def idle_fields() -> list[JobField]:
    return [
        _OWNER,
        JobField(Column("UNIVERSE", 9), _universe, ["JobUniverse"]),
        _number("CPUS", "RequestCpus"),
        _number("MEMORY", "RequestMemory"),
        _number("STARTS", "NumJobStarts"),
        _text("LAST_HOST", "LastRemoteHost", "undefined"),
    ]


def _text(heading: str, name: str, default: str = "") -> JobField:
    return JobField(Column(heading), lambda job: job.string(name, default), [name])


def _number(heading: str, name: str) -> JobField:
    return JobField(Column(heading, align=">"), lambda job: str(job.integer(name)), [name])


def _date(heading: str, name: str) -> JobField:
    return JobField(Column(heading, 11), lambda job: date(job.integer(name)), [name])


def _time_field(clock: Clock) -> JobField:
    column = Column("    CPU_TIME" if clock == "cpu" else "    RUN_TIME", align=">")
    return JobField(column, lambda job: duration(seconds_on(clock, job)), CLOCK_NEEDS)


def seconds_on(clock: Clock, job: ClassAd) -> int:
    if clock == "cpu":
        return job.integer("RemoteUserCpu")
    return run_seconds(job, clock == "cumulative")


def _proc(job: ClassAd) -> str:
    """The job's ProcId. Its text differs for every job, so parsing it would be slow."""
    text = job.find("procid") or ""
    return text if text.isdecimal() else str(job.integer("ProcId"))


def _universe(job: ClassAd) -> str:
    return universe_name(job.integer("JobUniverse"))


def universe_name(number: int) -> str:
    return _UNIVERSES.get(number, "Unknown")


def _state(job: ClassAd) -> str:
    status = job.integer("JobStatus")
    if status == JobStatus.RUNNING and job.boolean("TransferringInput"):
        return "<"
    returning = status == JobStatus.RUNNING and job.boolean("TransferringOutput")
    return (
        " >" if returning or status == JobStatus.TRANSFERRING_OUTPUT else _LETTERS.get(status, "?")
    )


def megabytes(job: ClassAd) -> float:
    used = job.real("MemoryUsage", -1.0)
    return used if used >= 0 else job.real("ImageSize") / 1024


def with_arguments(program: str, job: ClassAd) -> str:
    arguments = job.string("Args") or job.string("Arguments")
    return f"{program} {arguments}" if arguments else program


def _command(job: ClassAd) -> str:
    if description := job.string("JobDescription"):
        return f"({description})"
    return with_arguments(job.string("Cmd").rpartition("/")[2], job)


_PROC = JobField(Column(""), _proc, ["ProcId"])
_OWNER = JobField(
    Column("OWNER", _OWNER_WIDTH), lambda job: job.string("Owner")[:_OWNER_WIDTH], ["Owner"]
)
_SUBMITTED = _date("  SUBMITTED", "QDate")
STATE = JobField(Column("ST"), _state, ["JobStatus", "TransferringInput", "TransferringOutput"])
_PRIORITY = JobField(Column("PRI"), lambda job: str(job.integer("JobPrio")), ["JobPrio"])
_SIZE = JobField(
    Column("SIZE", align=">"), lambda job: f"{megabytes(job):.1f}", ["MemoryUsage", "ImageSize"]
)
COMMAND = JobField(Column("CMD"), _command, ["JobDescription", "Cmd", "Args", "Arguments"])

HISTORY_PROJECTION = [
    *("ClusterId", "ProcId", "Owner", "QDate", "RemoteWallClockTime", "JobStatus"),
    *("CompletionDate", "Cmd", "Args", "Arguments"),
]
_HISTORY_LINE = "{:7} {:14} {:11} {:12} {:2} {:11} {:15}"


def history_table(jobs: Iterable[ClassAd]) -> Iterator[str]:
    """condor_history's table. Its widths are fixed, so a long history is shown as it is read."""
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
            with_arguments(job.string("Cmd"), job),
        )


TREE_NEEDS = ("Owner", "DAGManJobId", "DAGNodeName")

_NAME_WIDTH = 17


def tree_table(fields: Sequence[JobField], jobs: Iterable[ClassAd]) -> Iterator[str]:
    """Each DAG is followed by its nodes, whose names replace the first field, the owner."""
    ordered = list(_in_tree_order(list(jobs)))
    depths = {id(job): depth for job, depth in ordered}

    def name(job: ClassAd) -> str:
        node = job.string("DAGNodeName")
        return f"{' ' * depths[id(job)]}|-{node}" if node else job.string("Owner")

    first = JobField(Column("OWNER/NODENAME", _NAME_WIDTH), name, TREE_NEEDS)
    return job_table([first, *fields[1:]], (job for job, _ in ordered))


def _in_tree_order(jobs: list[ClassAd]) -> Iterator[tuple[ClassAd, int]]:
    """Each job with its depth. `jobs` are in order of id, and a DAG is older than its nodes."""
    nodes: dict[int, list[ClassAd]] = {}
    roots: list[ClassAd] = []
    for job in jobs:
        cluster, dag = job.integer("ClusterId"), job.integer("DAGManJobId")
        (nodes.get(dag, roots) if dag < cluster else roots).append(job)
        nodes.setdefault(cluster, [])
    stack = [(job, 0) for job in reversed(roots)]
    while stack:
        job, depth = stack.pop()
        yield job, depth
        stack += ((node, depth + 1) for node in reversed(nodes.pop(job.integer("ClusterId"), [])))
