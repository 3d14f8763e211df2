"""condor_userlog: shows where the jobs of event logs ran, and how much of that time was of use."""

import re
import socket
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import click

from ...shared.client.log_waiter import log_reader
from ...shared.client.selection import parse_id
from ...shared.eventlog.allocations import AllocationTotals, HostAllocation, allocations
from ...shared.job.ids import JobId
from ..options import CondorCommand, flag, option, switch, uses, without_effect
from ..output.table import date, duration, print_lines

_ALLOCATION_HEADINGS = (
    "Job      Host            Start Time  Evict Time  Wall Time Good Time CPU Usage"
)
_TOTAL_HEADINGS = "Host/Job        Wall Time Good Time CPU Usage Avg Alloc  Avg Lost Goodput  Util."


@click.command(cls=CondorCommand)
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@flag("-total", shortest="-t", help="Show only the totals.")
@flag("-raw", shortest="-r", help="Show only the allocations, with no headings.")
@option(
    "-j",
    expose_value=False,
    metavar="CLUSTER[.PROC]",
    help="Only this cluster or job. May be repeated.",
)
@switch("-evict", shortest="-e", help="Only the allocations that ended in an eviction.")
@switch("-all", shortest="-a", help="Undo any -j and -evict before it.")
@flag("-hostname", shortest="-ho", help="Show machines by name where the log has an IP address.")
@without_effect("-debug", "A log that cannot be read is an error.", shortest="-d")
def command(logs: Sequence[str], total: bool, raw: bool, hostname: bool) -> None:
    """Show each stay of a job on a machine, then totals by machine and by job.

    It reads event logs, and needs no pool. Good Time is the part of Wall Time whose work was kept,
    because the job exited or saved a checkpoint, and CPU Usage is what the job used in that part.
    Times are days+hours:minutes.
    """
    if total and raw:
        raise click.UsageError("-total and -raw cannot go together")
    named, only_evicted = _selection()
    stays = [
        stay
        for log in logs
        for stay in allocations(log_reader(log).read())
        if not named or stay.job in named or stay.job.cluster in named
        if stay.was_evicted or not only_evicted
    ]
    if stays and not total:
        print_lines([] if raw else ["", _ALLOCATION_HEADINGS])
        print_lines(_allocation_line(stay, hostname) for stay in stays)
    if not raw:
        print_lines(_total_lines(stays, hostname))


def _selection() -> tuple[set[JobId | int], bool]:
    """The jobs and clusters of -j, and whether -evict is in force."""
    named: set[JobId | int] = set()
    only_evicted = False
    for use in uses("-j", "-evict", "-all"):
        if use.name == "-all":
            named, only_evicted = set(), False
        elif use.name == "-evict":
            only_evicted = True
        elif (subject := parse_id(use.values[0])) is not None:
            named.add(subject)
        else:
            raise click.UsageError(f"-j takes a cluster or a job, not {use.values[0]}")
    return named, only_evicted


def _allocation_line(stay: HostAllocation, by_name: bool) -> str:
    where = f"{stay.job!s:8} {_host(stay.address, by_name):15}"
    return f"{where} {date(stay.start)} {date(stay.end)} {_times(stay.wall, stay.good, stay.cpu)}"


def _total_lines(stays: Sequence[HostAllocation], by_name: bool) -> Iterator[str]:
    by_host: defaultdict[str, list[HostAllocation]] = defaultdict(list)
    by_job: defaultdict[JobId, list[HostAllocation]] = defaultdict(list)
    for stay in stays:
        by_host[_host(stay.address, by_name)].append(stay)
        by_job[stay.job].append(stay)
    yield from ("", _TOTAL_HEADINGS, "")
    yield from (_total_line(host, by_host[host]) for host in sorted(by_host))
    yield ""
    yield from (_total_line(str(job), by_job[job]) for job in sorted(by_job))
    yield from ("", _total_line("Total", stays))


def _total_line(label: str, stays: Sequence[HostAllocation]) -> str:
    totals = AllocationTotals.of(stays)
    goodput = totals.good / totals.wall if totals.wall else 0
    use = totals.cpu / totals.good if totals.good else 0
    return f"{label:15} {_times(*totals)} {goodput:7.1%} {use:6.1%}"


def _times(*seconds: int) -> str:
    return " ".join(duration(each).rpartition(":")[0].rjust(9) for each in seconds)


@cache
def _host(address: str, by_name: bool) -> str:
    """The host of an address such as `<10.0.0.1:9618?alias=node1>`. DNS is the last resort."""
    if by_name and (alias := re.search(r"[?&]alias=([^&>]+)", address)):
        return alias[1]
    found = re.match(r"<\[([^]]+)|<([^:>?]+)", address)
    host = found[1] or found[2] if found else address
    is_numeric = re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9a-f:]{2,39}", host)
    return socket.getfqdn(host) if by_name and is_numeric else host
