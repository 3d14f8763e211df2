"""What the system itself takes from the host, while jobs run and while none does."""

import time

import psutil
from jobs import PATIENCE_SECONDS, describe, remove_all, wait_until
from processes import CpuMeter, census, pss_bytes, readings
from systems import MEGABYTE

_SETTLING_SECONDS = 3


def memory_per_job(system, folder, jobs):
    """A part that shrinks meanwhile, as RabbitMQ does after its start, earns no credit."""

    def running():
        return system.shell("condor_q -af JobStatus", folder).split().count("2")

    idle = _own_memory(system)
    # With the default request, a small disk would keep some of the jobs from starting.
    describe(folder, "/bin/sleep", jobs, arguments=PATIENCE_SECONDS, request_disk="10MB")
    system.shell("condor_submit job.sub", folder)
    wait_until(system, lambda: running() == jobs, f"{jobs} running jobs")
    try:
        growth = _own_memory(system) - idle
        system.check(len(_sleepers(census(system))) == jobs, "not every job has a process")
    finally:
        remove_all(system, folder)
    return {"megabytes": growth.total() / jobs / MEGABYTE}


def _own_memory(system):
    time.sleep(_SETTLING_SECONDS)
    parts = census(system)
    return pss_bytes({each: parts[each] for each in parts.keys() - _sleepers(parts)})


def _sleepers(parts):
    return {each for each, name in readings(parts, psutil.Process.name).items() if name == "sleep"}


def idle_cpu(system, folder, seconds):
    began, meter = time.monotonic(), CpuMeter(system)
    time.sleep(seconds)
    return {"percent": 100 * meter.seconds().total() / (time.monotonic() - began)}
