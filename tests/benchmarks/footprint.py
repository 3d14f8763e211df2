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

    def sleepers(parts):
        return {
            each for each, name in readings(parts, psutil.Process.name).items() if name == "sleep"
        }

    def own_memory():
        time.sleep(_SETTLING_SECONDS)
        parts = census(system)
        theirs = sleepers(parts)
        return pss_bytes({each: part for each, part in parts.items() if each not in theirs})

    idle = own_memory()
    describe(folder, "/bin/sleep", jobs, arguments=PATIENCE_SECONDS)
    system.shell("condor_submit job.sub", folder)
    wait_until(system, lambda: running() == jobs, f"{jobs} running jobs")
    try:
        growth = own_memory() - idle
        system.check(len(sleepers(census(system))) == jobs, "not every job has a process")
    finally:
        remove_all(system, folder)
    return {"megabytes": growth.total() / jobs / MEGABYTE}


def idle_cpu(system, folder, seconds):
    began, meter = time.monotonic(), CpuMeter(system)
    time.sleep(seconds)
    return {"percent": 100 * meter.seconds().total() / (time.monotonic() - began)}
