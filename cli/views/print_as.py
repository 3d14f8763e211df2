"""The functions that PRINTAS names in a print format file."""

import math
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...shared.classad import UNDEFINED, ClassAd, Value
from ...shared.classad.unparse import OLD
from ...shared.client.job_ads import job_id
from ...shared.job.status import Universe
from ..output.table import date, duration
from . import jobs, status

_STATUSES = dict(enumerate(["Idle", "Running", "Removed", "Complet", "Held", "XFerOut"], 1))
_STATUSES |= {7: "Suspend", 8: "Failed"}
_FACTORY_MODES = dict(enumerate(["Errs", "Norm", "Held", "Done", "Gone"], -1))
_UNITS = ("B ", "KB", "MB", "GB", "TB")
_TRANSFERS = {"TransferringInput": "in", "TransferringOutput": "out", "TransferQueued": "queued"}
_NOW = ("MyCurrentTime", "LastHeardFrom", "ServerTime")


class PrintAsFunction(NamedTuple):
    """Turns a column's value, or else its whole ad, into what is shown."""

    compute: Callable[[Value, ClassAd], Value]  # undefined if there is nothing to show
    needs: Sequence[str] = ()  # the attributes that it reads
    printf: str = "%s"  # unless the column has its own


def print_as_functions(clock: jobs.Clock, of_dags: bool) -> dict[str, PrintAsFunction]:
    """`clock` and `of_dags` are what condor_q's -cputime, -cumulative-time and -dag ask for."""
    node = "DAGNodeName" if of_dags else "Owner"
    return {
        # Of the column's value.
        "DATE": _of_number(lambda moment: date(int(moment))),
        "QDATE": _of_number(lambda moment: date(int(moment))),
        "TIME": _of_number(_time),
        "RUNTIME": _of_number(_time),
        "LOAD_AVG": _of_number(lambda load: f"{load:.3f}"),
        "READABLE_BYTES": _of_number(_readable),
        "READABLE_KB": _of_number(lambda size: _readable(size * 2**10)),
        "READABLE_MB": _of_number(lambda size: _readable(size * 2**20)),
        "JOB_STATUS_RAW": _of_number(lambda code: _STATUSES.get(int(code), "Unk").ljust(7)),
        "JOB_FACTORY_MODE": _of_number(lambda code: _FACTORY_MODES.get(int(code), "Unk")),
        "JOB_UNIVERSE": _of_number(lambda code: jobs.universe_name(int(code))),
        "ACTIVITY_TIME": _with_time(lambda since, now: now - since, _NOW, "%T"),
        "ELAPSED_TIME": _with_time(lambda since, now: now - since, _NOW[1:], "%T"),
        "DUE_DATE": _with_time(lambda seconds, now: now + seconds, _NOW[1:], "%Y"),
        "MEMBER_COUNT": PrintAsFunction(_member_count),
        "STRINGS_FROM_LIST": _of_list(lambda items: items),
        "UNIQUE": _of_list(lambda items: sorted(set(items))),
        "CONDOR_VERSION": PrintAsFunction(_version),
        "CONDOR_PLATFORM": PrintAsFunction(_platform),
        # Of a job.
        "JOB_ID": _of_ad(lambda job: str(job_id(job)), "ClusterId", "ProcId"),
        "OWNER": _of_ad(lambda job: job.string("Owner"), "Owner"),
        "DAG_OWNER": _of_ad(lambda job: job.string(node) or job.string("Owner"), node, "Owner"),
        "BATCH_NAME": _of_ad(_batch, "JobBatchName", "JobUniverse", "ClusterId", "DAGNodeName"),
        "JOB_STATUS": _of_ad(lambda job: jobs.STATE.show(job).ljust(2), *jobs.STATE.needs),
        "JOB_DESCRIPTION": _of_ad(jobs.COMMAND.show, *jobs.COMMAND.needs),
        "JOB_COMMAND": _of_ad(
            lambda job: jobs.with_arguments(job.string("Cmd"), job), *jobs.COMMAND.needs
        ),
        "CPU_TIME": _of_ad(lambda job: jobs.seconds_on(clock, job), *jobs.CLOCK_NEEDS, printf="%T"),
        "MEMORY_USAGE": _of_ad(_memory_usage, "MemoryUsage", "ImageSize", printf="%.1f"),
        "CPU_UTIL": _percentage("RemoteUserCpu", "CommittedTime"),
        "STDU_GOODPUT": _percentage("CommittedTime", "RemoteWallClockTime"),
        "STDU_MPBS": _of_ad(
            _megabit_rate, "BytesSent", "BytesRecvd", "RemoteWallClockTime", printf="%.2f"
        ),
        "BUFFER_IO_MISC": _of_ad(_transfers, *_TRANSFERS),
        "REMOTE_HOST": _attribute("RemoteHost"),
        "GRID_JOB_ID": _attribute("GridJobId"),
        "GRID_RESOURCE": _attribute("GridResource"),
        "GRID_STATUS": _attribute("GridJobStatus"),
        # Of a slot.
        "ACTIVITY_CODE": _of_ad(status.state_letters, "State", "Activity"),
        "PLATFORM": _of_ad(status.short_platform, "Arch", "OpSys", "OpSysAndVer"),
    }


def _number(value: Value) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def _of_number(show: Callable[[float], str]) -> PrintAsFunction:
    return PrintAsFunction(
        lambda value, _: UNDEFINED if (number := _number(value)) is None else show(number)
    )


def _with_time(
    combine: Callable[[float, float], float], clocks: Sequence[str], printf: str
) -> PrintAsFunction:
    """A function of the value and the time, which is the first of `clocks` that the ad has."""

    def compute(value: Value, ad: ClassAd) -> Value:
        now = next((ad.integer(name) for name in clocks if name in ad), int(time.time()))
        return UNDEFINED if (number := _number(value)) is None else combine(number, now)

    return PrintAsFunction(compute, clocks, printf)


def _of_list(arrange: Callable[[list[str]], list[str]]) -> PrintAsFunction:
    def compute(value: Value, _: ClassAd) -> Value:
        if not isinstance(value, list):
            return UNDEFINED
        return ", ".join(
            arrange([each if isinstance(each, str) else OLD.value(each) for each in value])
        )

    return PrintAsFunction(compute)


def _of_ad(show: Callable[[ClassAd], Value], *needs: str, printf: str = "%s") -> PrintAsFunction:
    return PrintAsFunction(
        lambda _, ad: UNDEFINED if (shown := show(ad)) == "" else shown, needs, printf
    )


def _attribute(name: str) -> PrintAsFunction:
    return _of_ad(lambda ad: ad.evaluate(name), name)


def _percentage(part: str, whole: str) -> PrintAsFunction:
    def show(job: ClassAd) -> Value:
        total = job.real(whole)
        return min(100 * job.real(part) / total, 100.0) if total > 0 else UNDEFINED

    return _of_ad(show, part, whole, printf="%.1f")


def _time(seconds: float) -> str:
    return duration(int(seconds)).rjust(12)


def _readable(size: float) -> str:
    power = sum(size > 1024**each for each in range(1, len(_UNITS)))
    return f"{size / 1024**power:.1f} {_UNITS[power]}"


def _member_count(value: Value, _: ClassAd) -> Value:
    if isinstance(value, str):
        return len(value.replace(",", " ").split())
    return len(value) if isinstance(value, list) else UNDEFINED


def _version(value: Value, _: ClassAd) -> Value:
    found = isinstance(value, str) and re.match(r"\S+ +(\S+)(?:.*?BuildID: (\S+))?", value)
    return ".".join(filter(None, found.groups())) if found else UNDEFINED


def _platform(value: Value, _: ClassAd) -> Value:
    found = isinstance(value, str) and re.match(r"\S+ +([^ .$]+)", value)
    return re.sub("^X", "x", found[1]).replace("-", "_") if found else UNDEFINED


def _batch(job: ClassAd) -> str:
    if name := job.string("JobBatchName"):
        return name
    if job.integer("JobUniverse") == Universe.SCHEDULER:
        return f"DAG: {job.integer('ClusterId')}"
    return f"NODE: {node}" if (node := job.string("DAGNodeName")) else ""


def _memory_usage(job: ClassAd) -> Value:
    return jobs.megabytes(job) if "MemoryUsage" in job or "ImageSize" in job else UNDEFINED


def _megabit_rate(job: ClassAd) -> Value:
    moved, seconds = job.real("BytesSent") + job.real("BytesRecvd"), job.real("RemoteWallClockTime")
    return moved * 8 / 2**20 / seconds if moved > 0 and seconds > 0 else UNDEFINED


def _transfers(job: ClassAd) -> str:
    states = ",".join(word for name, word in _TRANSFERS.items() if job.boolean(name))
    return states and f" transfer={states}"
